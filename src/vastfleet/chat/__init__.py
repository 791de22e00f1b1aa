"""Two-way chat with the operator on Telegram."""
