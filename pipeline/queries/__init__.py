"""Questions about tracks, within a caller's scope. They read through the views."""
