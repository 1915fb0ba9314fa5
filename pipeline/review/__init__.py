"""What planners and operators do with drafts and notes."""
