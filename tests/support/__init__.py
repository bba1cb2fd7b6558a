"""What the tests share: API clients, and fakes of what lies outside."""
