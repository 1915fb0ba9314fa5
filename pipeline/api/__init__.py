"""Store, Session, the settings, and the wiring that joins the other packages."""
