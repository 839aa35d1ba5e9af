"""From a conversation to its ids, and to which of them are answers."""
