"""Operations that requests call. `actions` validates and stores every action."""
