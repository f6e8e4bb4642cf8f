# shellcheck shell=bash disable=SC2154 # testbed.sh sets the settings, and locate the addresses.
# The cables between a testbed's hosts. Each is made inside the testbed, never on the machine itself.

# configure HOST IP_COMMAND...
configure() {
	printf '%s\n' "${@:2}" | on "$1" ip -batch -
}

# cable HOST DEVICE PEER PEER_DEVICE
# Leaves the peer's end down.
cable() {
	on "$1" ip link add name "$2" mtu "$mtu" up type veth \
		peer name "$4" mtu "$mtu" netns "$state/hosts/$3"
}

# plug_box PORT PEER PEER_DEVICE
plug_box() {
	cable box "$1" "$2" "$3"
	on box ip addr add "$box_addr/24" dev "$1"
	# Frames that XDP sends into a veth vanish unless its peer has GRO on.
	on "$2" ethtool -K "$3" gro on
	# As on a NIC, where it is the default. It merges results before they are fanned out.
	on box ethtool -K "$1" gro on
	box_ports+=("$1")
}

add_switch() {
	add_host switch
	locate box
	plug_box eth0 switch box
	configure switch "link add br0 mtu $mtu up type bridge" "link set dev box master br0 up"
	# Where br_netfilter is loaded, it would take every frame through iptables, as no switch does.
	# shellcheck disable=SC2016 # The inner shell expands it.
	on switch sh -c 'for knob in /proc/sys/net/bridge/bridge-nf-call-*; do
		[ ! -e "$knob" ] || echo 0 >"$knob"; done'
}

add_end_host() {
	local host=$1

	add_host "$host"
	locate "$host"
	if [[ $wiring == bridge ]]; then
		cable switch "$host" "$host" eth0
		on switch ip link set dev "$host" master br0
	else
		plug_box "$host" "$host" eth0
	fi
	configure "$host" "addr add $host_addr/24 dev eth0" "link set eth0 up"
	[[ $wiring == bridge ]] || on "$host" ip route add "$NETWORK.0.0/16" via "$box_addr"
	# The bucket takes two segmented sends, and the queue more than a worker's window.
	if [[ $rate && $host == worker* ]]; then
		on "$host" tc qdisc add dev eth0 root tbf rate "$rate" burst 128kb limit 4mb
	fi
}

# Makes the hosts, and lists the box's interfaces in box_ports.
wire_hosts() {
	local host

	box_ports=()
	add_host box
	if [[ $wiring == bridge ]]; then
		add_switch
	else
		on box sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
	fi
	for host in $(worker_names) client server; do
		add_end_host "$host"
	done
}
