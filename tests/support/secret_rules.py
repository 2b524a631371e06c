"""Importing this loads the rules, which each command would otherwise take 0.3 s for."""

from scoreledger.ledger.secret_detection import scanner

scanner()
