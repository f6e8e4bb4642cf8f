# shellcheck shell=bash
# Reading what a guest wrote in its folder. Each function takes that folder.

# The first lines of the kernel's warnings, BUGs, oopses, stalls and lockdep reports.
readonly WARNING_START='^\[[ 0-9.]+\] *(\[[^]]*\] *)?(-+\[ cut here|WARNING:|(watchdog: |kernel )?BUG[: ]|Oops|Internal error:|UBSAN:|(rcu: )?INFO: (task|rcu|possible|trying)|XDP_WARN|unregister_netdevice: waiting|Call [Tt]race:)'

guest_booted() {
	[[ -s $1/status ]]
}

# Prints the command's exit status, or nothing if it has not finished.
guest_exit_status() {
	sed -n 's/^exit \([0-9]\+\)$/\1/p' "$1/status"
}

# Prints the kernel's log from its first warning on, and fails if there is none.
guest_warnings() {
	tr -d '\r' <"$1/console" | LC_ALL=C sed -En "/$WARNING_START/,\$p" | grep -a ''
}

guest_show_console() {
	if [[ -s $1/console ]]; then
		say "the end of the guest's console:"
		tail -n 60 "$1/console" | tr -d '\r' >&2
	fi
	if [[ -s $1/qemu.log ]]; then
		say "QEMU's messages:"
		tail -n 20 "$1/qemu.log" >&2
	fi
}
