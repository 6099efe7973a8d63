"""The ISPW flow: brackets, pairing and cutting."""
