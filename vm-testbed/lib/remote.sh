# shellcheck shell=bash
# Running a command in a rack's guest: the host's half of guest/agent. Needs rack.sh and report.sh.
#
# The spool is a folder that both the host and the guest can write. For each command, the host makes
# a folder there with a script in it, and sends that folder's name over the control channel. The
# guest runs the script, and adds the files stdout, stderr and, last, status.

readonly TERMINALS=(terminal0 terminal1 terminal2 terminal3)

# remote_add_devices GUEST_FOLDER
remote_add_devices() {
	local channel

	mkdir "$1/spool"
	QEMU+=(
		-fsdev "local,id=spool,path=${1//,/,,}/spool,security_model=none"
		-device 'virtio-9p-pci,fsdev=spool,mount_tag=spool'
	)
	for channel in control "${TERMINALS[@]}"; do
		mkfifo "$1/$channel"
		qemu_add_channel "$channel" "pipe,path=${1//,/,,}/$channel"
	done
}

remote_ready() {
	[[ -e $1/spool/ready ]]
}

# remote_tell GUEST_FOLDER VERB COMMAND_FOLDER
# The line goes in one short write, so the lines of two callers never mix. The FIFO is opened for
# reading too, since opening it only to write would block if QEMU had died.
remote_tell() {
	[[ ! -p $1/control ]] || echo "$2 ${3##*/}" 1<>"$1/control"
}

# remote_wait GUEST_FOLDER COMMAND_FOLDER
remote_wait() {
	while [[ ! -s $2/status ]] && process_alive "$1"; do
		sleep 0.05
	done
}

# remote_clean_up GUEST_FOLDER COMMAND_FOLDER TERMINAL_SETTINGS
remote_clean_up() {
	# An empty trap would do, but bash complains of one if a second signal is pending.
	trap : INT TERM HUP
	kill_children
	[[ -s $2/status ]] || remote_tell "$1" stop "$2"
	rm -rf -- "$2" 2>/dev/null || true
	[[ -z $3 ]] || stty "$3" 2>/dev/null || true
}

# remote_script GUEST SCRIPT [TERMINAL]
# Runs a line of bash in the current folder. Given a terminal channel, it sends this terminal's keys
# there. It sets traps, and exits with the script's status.
remote_script() {
	local folder=$RACK/$1 files settings='' waiter copiers=() copier

	if ! remote_ready "$folder" || ! process_alive "$folder"; then
		die "$1 is not running; see '$(rack_command console) $1'"
	fi
	[[ -z ${3-} ]] || settings=$(stty -g)
	files=$(mktemp -d "$folder/spool/XXXXXXXX")
	at_end "remote_clean_up ${folder@Q} ${files@Q} ${settings@Q}"
	printf 'cd %q || exit %d\n%s\n' "$(pwd -P)" "$EXIT_GUEST_FAILED" "$2" >"$files/script"
	touch "$files"/{stdout,stderr}
	if [[ $settings ]]; then
		# Ctrl-C and Ctrl-Z belong to the guest's foreground job.
		stty raw -echo
		setpriv --pdeathsig KILL cat <&0 1<>"$folder/$3" &
	fi
	remote_tell "$folder" start "$files"

	remote_wait "$folder" "$files" &
	waiter=$!
	setpriv --pdeathsig KILL tail -c +1 -f -s 0.05 --pid "$waiter" -- "$files/stdout" &
	copiers+=($!)
	setpriv --pdeathsig KILL tail -c +1 -f -s 0.05 --pid "$waiter" -- "$files/stderr" >&2 &
	copiers+=($!)
	for copier in "${copiers[@]}"; do
		# A copier fails when its reader has gone, as in "rack run ... | head".
		wait "$copier" || [[ ! -d $files ]] || exit "$EXIT_BROKEN_PIPE"
	done

	[[ ! -s $files/status ]] || exit "$(<"$files/status")"
	[[ -z $settings ]] || stty "$settings"
	guest_show_console "$folder"
	die "$1 stopped before the command finished: the rack was taken down, or the guest died"
}

# remote_script_on_workers SCRIPT
# Waits for them all, and exits with the status of the lowest rank that failed.
remote_script_on_workers() {
	local guest pid pids=() status result=0

	# Bash starts background jobs with Ctrl-C ignored, so they have to be ended from here.
	# shellcheck disable=SC2016 # The jobs are listed when the trap runs.
	at_end 'kill $(jobs -pr) 2>/dev/null || true; wait'
	for guest in "${GUESTS[@]}"; do
		[[ $guest == worker* ]] || continue
		remote_script "$guest" "$1" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		status=0
		wait "$pid" || status=$?
		((result)) || result=$status
	done
	exit "$result"
}

# remote_run GUEST|workers COMMAND...
remote_run() {
	local script

	printf -v script ' %q' "${@:2}"
	if [[ $1 == workers ]]; then
		remote_script_on_workers "exec --$script"
	else
		remote_script "$1" "exec --$script"
	fi
}

# remote_shell GUEST
remote_shell() {
	local channel rows columns script

	for channel in "${TERMINALS[@]}" ''; do
		[[ $channel ]] || die "$1 has ${#TERMINALS[@]} shells open, which is the most; leave one"
		exec 9>"$RACK/$1/$channel.lock"
		if flock -n 9; then
			break
		fi
	done
	# Keys typed as the last shell ended are not meant for this one.
	dd if="$RACK/$1/$channel" iflag=nonblock of=/dev/null 2>/dev/null || true

	read -r rows columns < <(stty size)
	# A channel is not a terminal, so script(1) adds the one that job control needs.
	printf -v script 'TERM=%q exec script -qe -E always -c %q /dev/null </dev/virtio-ports/%s' \
		"${TERM:-vt100}" "stty rows $rows columns $columns; exec bash" "$channel"
	remote_script "$1" "$script" "$channel"
}
