"""Accounts, with their roles, passwords and tokens."""

from equipoise.service.accounts.directory import Account, Change, Token
from equipoise.service.accounts.grants import RoleManagement
from equipoise.service.accounts.guards import require_admin_or_self
from equipoise.service.accounts.history import AccountHistory
from equipoise.service.accounts.recovery import AccountRecovery
from equipoise.service.accounts.tokens import NewToken, TokenManagement
from equipoise.service.accounts.users import UserManagement

__all__ = ["Account", "Accounts", "Change", "NewToken", "Token", "require_admin_or_self"]


class Accounts(RoleManagement, UserManagement, TokenManagement, AccountHistory, AccountRecovery):
    """Everything that can be done with a home's accounts. Each base class adds one group of methods to `Credentials`.

    A method that takes a `Caller` checks that caller's roles. Keep one instance for the life of a process, because
    it caches the accounts. Threads may share it.
    """
