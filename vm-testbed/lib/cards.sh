# shellcheck shell=bash
# A guest's network cards: QEMU's models of real ones, under Linux's own drivers. Needs qemu.sh.

# Each model's device in QEMU, and its driver in Linux.
declare -rA CARD_DEVICE=([igb]=igb [e1000e]=e1000e [vmxnet3]=vmxnet3 [virtio-net]=virtio-net-pci)
declare -rA CARD_DRIVER=([igb]=igb [e1000e]=e1000e [vmxnet3]=vmxnet3 [virtio-net]=virtio_net)
# The least that IPv6 allows, and the most that vmxnet3 does.
readonly MIN_MTU=1280 MAX_MTU=9000
# An igb takes 4K of the 64K I/O ports that a PC has.
readonly MAX_PAIRS=6

# A line for each card of the guest that is being prepared, from which guest/supervise sets it up.
CARDS=()

# cards_check MTU MODEL...
cards_check() {
	local model

	check_number --mtu "$1" "$MIN_MTU" "$MAX_MTU"
	for model in "${@:2}"; do
		[[ $model && ${CARD_DEVICE[$model]-} ]] ||
			usage_error "--nic takes igb, e1000e, vmxnet3 or virtio-net, not '$model'"
	done
	(($# - 1 <= MAX_PAIRS)) || usage_error "--nic takes at most $MAX_PAIRS models"
}

# card_add MODEL MTU NAME NUMBER NETDEV[,OPTION...]
# Adds a card to QEMU. The number, up to 255, makes its MAC address. Its offloads stay as QEMU offers
# them, as on a user's own machine.
card_add() {
	local mac bus=pcie.0

	printf -v mac '02:57:00:00:00:%02x' "$4"
	# An igb keeps addresses on its bus for its virtual functions, which would meet the next one's.
	if [[ $1 == igb ]]; then
		bus=slot$4
		QEMU+=(-device "pcie-root-port,id=$bus,chassis=$4,hotplug=off")
	fi
	QEMU+=(-device "${CARD_DEVICE[$1]},bus=$bus,romfile=,mac=$mac,netdev=$5")
	CARDS+=("${CARD_DRIVER[$1]} $mac $3 $2")
}

# cards_add_pairs MTU MODEL...
# Adds two cards for each model, with a cable between them: a hub that has no other port. They are
# MODEL-0 and MODEL-1, and MODEL-2 and MODEL-3 if the model comes again.
cards_add_pairs() {
	local mtu=$1 model number=0 _
	local -A made=()

	CARDS=()
	for model in "${@:2}"; do
		for _ in near far; do
			QEMU+=(-netdev "hubport,id=card$number,hubid=$((number / 2))")
			card_add "$model" "$mtu" "$model-${made[$model]:-0}" "$number" "card$number"
			made[$model]=$((${made[$model]:-0} + 1))
			number=$((number + 1))
		done
	done
}
