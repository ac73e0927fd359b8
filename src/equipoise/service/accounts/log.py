from equipoise.service.accounts.directory import Account, Change, Token

__all__ = ["Account", "Change", "Token"]
