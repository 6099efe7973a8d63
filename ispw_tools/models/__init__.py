"""Networks and their losses. They need torch alone: optical flow is handed in."""
