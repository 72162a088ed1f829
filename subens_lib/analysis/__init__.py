"""The members' outputs to tables and verdicts. Nothing here knows of a plan, a store or an image."""
