"""The estimators. docs/method.md explains the default one."""
