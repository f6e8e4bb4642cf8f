// SPDX-License-Identifier: MIT
#include "nccl/devices.h"

#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

#include "common/util.h"
#include "common/variable.h"
#include "nccl/host.h"

/* These three are as in NCCL's own sockets, so that it plans the same rings and trees. */
#define MOST_DEVICES	 16
#define MOST_CONNECTIONS 65536
#define USUAL_MBIT_PER_S 10000

/* The number with which the state of a working InfiniBand or RoCE port begins. */
#define RDMA_PORT_ACTIVE 4

/* NCCL keeps pointers to the names, so the list is made once. */
static struct {
	pthread_mutex_t lock;
	struct device at[MOST_DEVICES];
	int count;
} devices = { .lock = PTHREAD_MUTEX_INITIALIZER };

typedef bool device_filter(const struct ifaddrs *interface, const char *wanted);

static long read_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	long number = file && fgets(line, sizeof(line), file) ? strtol(line, NULL, 0) : 0;

	if (file)
		fclose(file);
	return number;
}

long device_number(const struct device *device, const char *file)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/class/net/%s/%s", device->name, file);
	return read_number(path);
}

/* The list has prefixes, with commas. A leading ^ turns it around, and = asks for whole names. */
static bool is_listed(const struct ifaddrs *interface, const char *list)
{
	const bool excludes = *list == '^', is_exact = list[excludes] == '=';
	const char *name = interface->ifa_name;

	for (list += excludes + is_exact; *list; list += strspn(list, ",")) {
		const size_t length = strcspn(list, ",:");

		if (length && !strncmp(name, list, length) && !(is_exact && name[length]))
			return !excludes;
		list += strcspn(list, ",");
	}
	return excludes;
}

static bool shares_subnet(const struct ifaddrs *interface, const char *endpoint)
{
	const struct weir_addr own = endpoint_from_socket(interface->ifa_addr).addr;
	const struct weir_addr mask = endpoint_from_socket(interface->ifa_netmask).addr;
	const uint8_t *own_bytes, *mask_bytes, *peer_bytes;
	struct weir_endpoint peer;
	size_t length;

	if (endpoint_parse(endpoint, 0, &peer, NULL) ||
	    addr_family(&peer.addr) != addr_family(&own))
		return false;
	mask_bytes = addr_bytes(&mask, &length);
	own_bytes = addr_bytes(&own, &length);
	peer_bytes = addr_bytes(&peer.addr, &length);
	for (size_t i = 0; i < length; i++)
		if ((own_bytes[i] ^ peer_bytes[i]) & mask_bytes[i])
			return false;
	return true;
}

static bool is_usable(const struct ifaddrs *interface)
{
	const union socket_address *address = (const void *)interface->ifa_addr;
	const char *family = variable_text("NCCL_SOCKET_FAMILY") ?: "";

	if (!address || !(interface->ifa_flags & IFF_RUNNING))
		return false;
	for (int i = 0; i < devices.count; i++)
		if (!strcmp(devices.at[i].name, interface->ifa_name))
			return false;
	if (address->any.sa_family == AF_INET)
		return strcmp(family, "AF_INET6") != 0;
	return address->any.sa_family == AF_INET6 && strcmp(family, "AF_INET") != 0 &&
	       !IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

static void add_device(const struct ifaddrs *interface)
{
	const bool is_v4 = interface->ifa_addr->sa_family == AF_INET;
	struct device *device = &devices.at[devices.count++];
	const struct weir_addr addr = endpoint_from_socket(interface->ifa_addr).addr;
	char path[PATH_MAX];

	snprintf(device->name, sizeof(device->name), "%s", interface->ifa_name);
	memcpy(&device->address, interface->ifa_addr,
	       is_v4 ? sizeof(device->address.v4) : sizeof(device->address.v6));
	snprintf(path, sizeof(path), "/sys/class/net/%s/device", device->name);
	device->pci_path = realpath(path, NULL);
	host_log(NCCL_INFORMATION, "Using [%d]%s:%s", devices.count - 1, device->name,
		 addr_text(&addr).text);
}

/* Takes each interface that passes, with its first usable address. Says whether there was one. */
static bool add_matching(const struct ifaddrs *all, device_filter *passes, const char *wanted)
{
	for (; wanted && all && devices.count < MOST_DEVICES; all = all->ifa_next)
		if (is_usable(all) && passes(all, wanted))
			add_device(all);
	return devices.count;
}

static int find_devices(void)
{
	const char *names = variable_text("NCCL_SOCKET_IFNAME");
	struct ifaddrs *all;
	bool found;

	if (getifaddrs(&all))
		return fail_errno("cannot list the network interfaces");
	/* NCCL ignores a list of one character. */
	if (names && names[1])
		found = add_matching(all, is_listed, names);
	else
		found = add_matching(all, is_listed, "ib") ||
			add_matching(all, shares_subnet, variable_text("NCCL_COMM_ID")) ||
			add_matching(all, is_listed, "^docker,lo,virbr") ||
			add_matching(all, is_listed, "docker") ||
			add_matching(all, is_listed, "lo") || add_matching(all, is_listed, "virbr");
	freeifaddrs(all);
	return found ? 0 :
		       fail(ENODEV,
			    "no interface is up that NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY allow");
}

/* A container sees its host's ports in /sys, and can use them only if it has their devices too. */
static bool has_rdma(void)
{
	glob_t ports = { 0 };
	bool is_active = false;

	if (!access("/dev/infiniband", F_OK) &&
	    !glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &ports))
		for (size_t i = 0; i < ports.gl_pathc; i++)
			is_active |= read_number(ports.gl_pathv[i]) == RDMA_PORT_ACTIVE;
	globfree(&ports);
	return is_active;
}

/* NCCL uses one network for everything, so the plugin would move all traffic from RDMA to TCP. */
static int check_rdma(void)
{
	if (!strcasecmp(variable_text("NCCL_NET") ?: "", ncclNetPlugin_v8.name) ||
	    host_number("NCCL_IB_DISABLE", 0, 1) || !has_rdma())
		return 0;
	return fail(
		EBUSY,
		"this host has InfiniBand or RoCE, which NCCL cannot use beside this plugin, so Weir is left out; to use Weir and TCP instead, set NCCL_NET=Weir");
}

enum nccl_result devices_init(nccl_logger *logger)
{
	int err;

	host_logger = logger;
	pthread_mutex_lock(&devices.lock);
	err = check_rdma() ?: devices.count ? 0 : find_devices();
	pthread_mutex_unlock(&devices.lock);
	return host_result(err);
}

enum nccl_result devices_count(int *count)
{
	*count = devices.count;
	return NCCL_SUCCESS;
}

int devices_find(int index, const struct device **device)
{
	if (index < 0 || index >= devices.count)
		return fail(EINVAL, "there is no device %d, since there are %d", index,
			    devices.count);
	*device = &devices.at[index];
	return 0;
}

enum nccl_result devices_describe(int index, struct nccl_properties *properties)
{
	const struct device *device;
	int err = devices_find(index, &device);
	long speed;

	if (err)
		return host_result(err);
	speed = device_number(device, "speed");
	*properties = (struct nccl_properties){
		.name = device->name,
		.pci_path = device->pci_path,
		.guid = index,
		.memory_kinds = NCCL_HOST_MEMORY,
		.mbit_per_s = speed > 0 ? (int)speed : USUAL_MBIT_PER_S,
		.most_connections = MOST_CONNECTIONS,
		.most_grouped_receives = 1,
	};
	return NCCL_SUCCESS;
}
