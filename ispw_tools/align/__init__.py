"""Registration of two views of a scene. Arrays alone."""
