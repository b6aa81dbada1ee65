// Package system tests the agent against real programs: systemd, supervisord, package managers and
// more. The tests need root and the build tag "system"; `make test-system` runs them.
package system
