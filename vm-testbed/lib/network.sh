# shellcheck shell=bash
# The network that joins a rack's guests. Needs rack.sh and cards.sh.
#
#   tap     a bridge and a tap device for each guest, in a namespace that holds nothing else
#   socket  a hub in the box's QEMU, and a UNIX socket to each other guest
#
# QEMU gives virtio-net several queues only on a tap device or through an outside vhost-user switch.

# Owning a user namespace is what lets an ordinary user make network devices.
readonly PRIVATE_NETWORK=(unshare --user --map-root-user --net)

# Prints what keeps this user from tap devices, and the way out, or nothing.
network_why_no_taps() {
	local error

	if ! command -v ip >/dev/null; then
		echo "cannot find ip (sudo apt-get install iproute2)"
	elif [[ ! -r /dev/net/tun || ! -w /dev/net/tun ]]; then
		echo "you cannot open /dev/net/tun (Debian gives it mode 0666; a container needs it passed in)"
	elif ! error=$("${PRIVATE_NETWORK[@]}" sh -c \
		'ip link add switch type bridge && ip tuntap add probe mode tap multi_queue' 2>&1); then
		echo "you cannot make a bridge and a tap device in a user namespace ($error;" \
			"allow unprivileged user namespaces, or run as root)"
	fi
}

# network_select auto|tap|socket
# Sets NETDEV to tap or socket.
network_select() {
	local reason

	NETDEV=socket
	[[ $1 != socket ]] || return 0
	reason=$(network_why_no_taps)
	if [[ -z $reason ]]; then
		NETDEV=tap
	elif [[ $1 == tap ]]; then
		die "cannot use tap devices: $reason; --netdev socket needs none, but has one queue"
	else
		say "the box gets one queue, because $reason"
	fi
}

# network_add_nic GUEST CPUS MODEL MTU
network_add_nic() {
	local guest=$1 netdev=wire peer queues

	case $NETDEV,$guest,$3 in
	tap,box,virtio-net)
		# The driver uses a queue pair for each CPU, and wants as many again to send from XDP.
		queues=$((2 * $2))
		QEMU+=(-netdev "tap,id=wire,ifname=$guest,script=no,downscript=no,queues=$queues")
		netdev+=,mq=on,vectors=$((2 * queues + 2))
		;;
	tap,*) QEMU+=(-netdev "tap,id=wire,ifname=$guest,script=no,downscript=no") ;;
	# A socket's path is limited to 107 bytes, so these are relative to the rack's folder.
	socket,box,*)
		QEMU+=(-netdev 'hubport,id=wire,hubid=0')
		for peer in "${GUESTS[@]:1}"; do
			QEMU+=(
				-netdev "stream,id=$peer,server=on,addr.type=unix,addr.path=$peer/wire"
				-netdev "hubport,id=$peer-port,hubid=0,netdev=$peer"
			)
		done
		;;
	socket,*) QEMU+=(-netdev "stream,id=wire,server=off,addr.type=unix,addr.path=$guest/wire") ;;
	esac
	card_add "$3" "$4" eth0 "$(guest_number "$guest")" "$netdev"
}

# network_make_switch MODEL MTU
# Call this inside PRIVATE_NETWORK. Without addresses or snooping, the switch itself sends nothing.
network_make_switch() {
	local guest flags=multi_queue

	{
		echo "link add switch type bridge mcast_snooping 0"
		for guest in "${GUESTS[@]}"; do
			[[ $guest == box && $1 == virtio-net ]] || flags=
			echo "tuntap add $guest mode tap $flags"
			echo "link set $guest mtu $2 master switch"
		done
		for guest in switch "${GUESTS[@]}"; do
			[[ ! -d /proc/sys/net/ipv6 ]] || echo "link set $guest addrgenmode none"
			echo "link set $guest up"
		done
	} | ip -batch -
}
