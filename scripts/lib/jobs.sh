# shellcheck shell=bash
# Background jobs that never outlive a failed or interrupted script.

# on_exit COMMAND
# However the script ends, ends its jobs and then runs the command.
on_exit() {
	exit_command=$1
	trap finish EXIT
	trap 'exit 129' HUP
	trap 'exit 130' INT
	trap 'exit 141' PIPE
	trap 'exit 143' TERM
}

finish() {
	local pid

	# A second Ctrl-C must not cut the cleaning short.
	trap '' HUP INT PIPE TERM
	# Silenced, because bash announces each job that it finds killed.
	for pid in $(jobs -p); do
		kill -TERM -- "-$pid" || kill -KILL "$pid" || true
	done 2>/dev/null
	disown -a
	"$exit_command"
}

# as_job COMMAND...
# Runs a command in a process group of its own, whose id it finds in $job, and waits. Bash would hold
# a signal back until a foreground command had ended, and could not reach that command's children.
as_job() {
	set -m
	(
		# shellcheck disable=SC2034 # The command reads it.
		job=$BASHPID
		"$@"
	) </dev/null &
	set +m
	wait $! 2>/dev/null
}
