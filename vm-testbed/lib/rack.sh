# shellcheck shell=bash disable=SC2034 # Variables set here are read by the other files.
# A rack's folder, and the processes that it names.
#
#   guests          the guests' names, the box first
#   summary         a line that describes the rack
#   process         the id and the start time of qemu-parent
#   detached        present once the rack is to outlive the command that started it
#   GUEST/          a guest folder (see qemu.sh), with process, command, FIFOs and spool/

readonly SUBNET=198.18.0

# rack_select NAME
# Sets RACK to the folder of the rack, which need not exist.
rack_select() {
	[[ $1 =~ ^[A-Za-z0-9_-]{1,64}$ ]] ||
		usage_error "a rack's name is made of letters, digits, - and _, unlike '$1'"
	RACK_NAME=$1
	RACK=$(realpath -m -- "${TMPDIR:-/tmp}")/weir-rack-$UID-$1
	if [[ -L $RACK || (-e $RACK && ! -O $RACK) ]]; then
		die "$RACK is not a folder of yours; choose another name with --name"
	fi
}

# rack_command COMMAND
# Prints how to give that command to the selected rack.
rack_command() {
	if [[ $RACK_NAME == "${WEIR_RACK:-default}" ]]; then
		echo "$0 $1"
	else
		echo "$0 $1 --name $RACK_NAME"
	fi
}

# Sets GUESTS to the names in a rack that exists.
rack_load() {
	[[ -f $RACK/guests ]] || die "no rack is up; start one with: $(rack_command up)"
	mapfile -t GUESTS <"$RACK/guests"
}

# The last byte of a guest's IP and MAC addresses.
guest_number() {
	case $1 in
	box) echo 254 ;;
	server) echo 100 ;;
	worker*) echo $((${1#worker} + 1)) ;;
	esac
}

guest_address() {
	echo "$SUBNET.$(guest_number "$1")"
}

# process_record PID FOLDER
# Linux may give the id to another process later, so the start time is kept to tell the two apart.
process_record() {
	local stat fields

	read -r stat <"/proc/$1/stat"
	read -ra fields <<<"${stat##*) }"
	echo "$1 ${fields[19]}" >"$2/process.new"
	mv -- "$2/process.new" "$2/process"
}

# process_alive FOLDER
process_alive() {
	local pid started stat fields

	read -r pid started <"$1/process" && read -r stat <"/proc/$pid/stat" || return 1
	read -ra fields <<<"${stat##*) }"
	[[ ${fields[0]} != Z && ${fields[19]} == "$started" ]]
} 2>/dev/null

# process_stop SIGNAL FOLDER
# Fails if the process is still there ten seconds later.
process_stop() {
	local pid tries=200

	process_alive "$2" || return 0
	read -r pid _ <"$2/process"
	kill "-$1" "$pid" || true
	while process_alive "$2"; do
		((tries--)) || return 1
		sleep 0.05
	done
} 2>/dev/null

rack_remove() {
	local folder

	# qemu-parent ends the guests itself. The loop is for when it is stuck or was killed.
	process_stop TERM "$RACK" || true
	for folder in "$RACK" "$RACK"/*/; do
		process_stop KILL "$folder" ||
			die "cannot end the process in $folder/process; try again with: $(rack_command down)"
	done
	rm -rf -- "$RACK"
}
