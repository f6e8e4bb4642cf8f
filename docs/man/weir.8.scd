weir(8) "Weir @VERSION@" "Weir"

# NAME

weir - add up gradients and shard RPC requests in the kernel, with XDP

# SYNOPSIS

*weir* _COMMAND_ [_ARGUMENT_...] [*--json*]++
*weir* [_COMMAND_] *--help*++
*weir --version*

# DESCRIPTION

Weir is an XDP program that gives a Linux host, the _box_, two uses. It adds up
the vectors that the workers of an allreduce _job_ send it, and returns the sum.
And it sends each UDP request for a _service_ to a _queue_ that serves requests
of similar cost, so that cheap ones never wait behind costly ones. All other
traffic passes to the kernel untouched. It needs Linux 6.1 or later.

On veth, netkit and virtio interfaces, and where the driver has no XDP, a TC
program does the adding in place of XDP for as long as the box has no service.
*weir status* shows each interface's mode, and *weir attach --mode* forces one.

A command changes BPF maps that are pinned, and exits. *weir serve* does what
needs a running process, such as admitting workers. Running jobs and services go
on while it is down. Commands need root, unless they say otherwise. If something
does not work, start with *weir doctor*. For a bug report, paste the output of
*weir doctor --measure* on a worker.

# OPTIONS

*--json*
	Print the result, or the error, as JSON. Every command takes this.

*-h, --help*
	List the commands, or describe one.

*--version*
	Show the release, the commit that it was built from, and the versions of
	the wire format, the pinned state, the RPC header, the configuration file
	and the library's ABI.

# COMMANDS

@commands

# EXIT STATUS

0 for done, 1 for failed and 2 for bad usage. *weir run* ends as its command did,
or with 127 or 126 if that cannot be run.

# ENVIRONMENT

*WEIR_PIN_DIR*
	Where the state is pinned, on a BPF file system. The default is
	_/sys/fs/bpf/weir_.

*WEIR_DEBUG*
	1 shows the logs of libbpf and libxdp.

*LIBXDP_BPFFS*
	Where libxdp pins its dispatchers.

*NOTIFY_SOCKET*
	Where *weir serve* tells a service manager that it is ready, as in
	*sd_notify*(3).

*MASTER_ADDR*, *MASTER_PORT*
	Where the hosts of a *weir run* find each other, unless torchrun's options
	say. Without them it asks Slurm.

*SUDO_UID*, *SUDO_GID*
	Whom *weir run* runs its command as.

*weir run*, and commands that act as a worker, read the variables of *libweir*(3).

# SIGNALS

SIGTERM and SIGINT end *weir serve*, and detach nothing. With *--config*, SIGHUP
makes it apply the file again. *weir run* passes signals on to its command.

# FILES

_@SYSCONFDIR@/weir/weir.ini_
	What the systemd unit _weir.service_ applies when it starts or reloads.

_@SYSCONFDIR@/default/weir_
	That unit's environment. *WEIR_SERVE_OPTIONS* holds more options for
	*weir serve*.

_@DATADIR@/weir/weir.lua_
	A Wireshark dissector, for *tshark -X lua_script:*_FILE_.

_@DOCDIR@/_
	The manual, which starts at _README.md_ and has a _glossary.md_, and examples
	of the configuration, of Prometheus alerts, and for Slurm and Kubernetes.

# EXAMPLES

Training with no box, on each of two hosts that have the same *WEIR_KEY*:

```
sudo weir run -- torchrun --nnodes 2 --rdzv-backend c10d \\
	--rdzv-endpoint node0 train.py
```

A job for up to eight ranks, and a memcached with four threads behind the box:

```
weir attach eth0
weir serve &
weir job add train --ranks 8
weir service add cache --listen 10.0.0.1:11211 --protocol memcached
weir backend add cache 10.0.0.5:11211-11214
weir status
```

Keep all that over a reboot:

```
mkdir -p @SYSCONFDIR@/weir
(umask 077; weir showconf --keys > @SYSCONFDIR@/weir/weir.ini)
systemctl enable weir
```

# SEE ALSO

*weir.ini*(5), *libweir*(3), *libweir-rpc*(3), *libweir-mpi*(7), *bpftool*(8),
*xdp-loader*(8)
