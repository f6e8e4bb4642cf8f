# shellcheck shell=bash disable=SC2034 # Variables set here are read by the other files.
# The QEMU command line, built up in the array QEMU. Call qemu_select and kernel_select first.

readonly KERNEL_OPTIONS=(
	# A dead guest exits at once, because QEMU is told not to reboot.
	panic=-1
	loglevel=5 printk.time=1 printk.devkmsg=on
	# Nothing here protects a throwaway guest, and all of it is slow to emulate.
	mitigations=off nokaslr audit=0 cryptomgr.notests init_on_alloc=0
)

kvm_usable() {
	is_native "$1" && [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo
}

# qemu_select ARCH [CARD_MODEL...]
# Sets the array QEMU_PROGRAM to the host's QEMU or, if that lacks igb and igb is wanted, to a newer
# one. The model came in QEMU 8.0, and Debian 12 has 7.2.
qemu_select() {
	local program=qemu-system-x86_64 package=qemu-system-x86 folder

	[[ $1 == amd64 ]] || program=qemu-system-aarch64 package=qemu-system-arm
	need setpriv util-linux
	need "$program" "$package"
	QEMU_PROGRAM=("$program")
	if [[ " ${*:2} " == *" igb "* && $("$program" -device help) != *'name "igb"'* ]]; then
		folder=$(cached "$package-backport" qemu_fetch "$package")
		QEMU_PROGRAM=("$folder/usr/bin/$program" -L "$folder/usr/share/qemu")
	fi
}

# A backport is built against Debian 12's libraries, which the host's own QEMU has brought.
qemu_fetch() {
	local deb

	say "fetching a QEMU that has igb, from Debian's backports, into $CACHE"
	apt_prepare "$(debian_arch "$HOSTTYPE")"
	apt_use_backports
	apt-get -c apt/config -qq download "$1" qemu-system-data >>apt/log 2>&1 ||
		apt_failed "$1 from bookworm-backports"
	for deb in ./*.deb; do
		unpack_deb "$deb" entry --exclude=./usr/share/{doc,icons,locale,man}
	done
}

# qemu_command GUEST_FOLDER ARCH CPUS MEGABYTES
# The guest has no network device. It writes the files console, stdout, stderr and status in its
# folder. They are not pipes, because QEMU holds output back while a pipe is full, and would lose
# that output when the guest powers off.
qemu_command() {
	local folder=$1 arch=$2 cpus=$3 megabytes=$4 cpu options channel

	case $arch in
	amd64)
		QEMU=("${QEMU_PROGRAM[@]}" -machine 'q35,sata=off,smbus=off,smm=off,i8042=off,vmport=off')
		cpu=max,la57=off
		# On a busy host, the kernel would take its timers for broken.
		options='console=ttyS0 no_timer_check tsc=reliable'
		;;
	arm64)
		QEMU=("${QEMU_PROGRAM[@]}" -machine 'virt,gic-version=3')
		# This is the core of a BlueField-2. "max" would add pointer authentication, which is
		# very slow to emulate.
		cpu=cortex-a72
		options=console=ttyAMA0
		;;
	esac
	if kvm_usable "$arch"; then
		QEMU+=(-accel kvm -cpu host)
	else
		QEMU+=(-accel 'tcg,thread=multi' -cpu "$cpu")
	fi

	QEMU+=(
		-nodefaults -no-user-config -no-reboot -display none -nic none
		-smp "$cpus" -m "$megabytes"
		-kernel "$KERNEL_IMAGE" -initrd "$folder/initramfs"
		-append "$options ${KERNEL_OPTIONS[*]}"
		-chardev "file,id=console,path=${folder//,/,,}/console" -serial chardev:console
		# The export crosses the host's mounts, whose inode numbers would collide without remap.
		-fsdev 'local,id=host,path=/,security_model=none,readonly=on,multidevs=remap'
		-device 'virtio-9p-pci,fsdev=host,mount_tag=host'
		# Without ioeventfd, output is in its file by the time the guest's write returns.
		-device 'virtio-serial-pci,ioeventfd=off,max_ports=9'
	)
	for channel in stdout stderr status; do
		qemu_add_channel "$channel" "file,path=${folder//,/,,}/$channel"
	done
}

# qemu_add_channel NAME CHARDEV
# Adds a byte stream that the guest sees as /dev/virtio-ports/NAME. There is room for eight.
qemu_add_channel() {
	QEMU+=(-chardev "$2,id=$1" -device "virtserialport,chardev=$1,name=$1")
}

# qemu_start GUEST_FOLDER
# Starts QEMU in the background, on the caller's stdin and stdout, and sets QEMU_PID.
qemu_start() {
	touch "$1"/{console,stdout,stderr,status}
	# The guest must not outlive this script, even if the script is killed outright.
	setpriv --pdeathsig KILL "${QEMU[@]}" <&0 2>"$1/qemu.log" &
	QEMU_PID=$!
}
