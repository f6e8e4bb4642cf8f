/* SPDX-License-Identifier: MIT */
/* The network interfaces that the plugin offers to NCCL. Both of its tables have the same ones. */
#pragma once

#include <net/if.h>

#include "common/address.h"
#include "nccl/interface.h"

struct device {
	char name[IF_NAMESIZE];
	union socket_address address;
	char *pci_path; /* NULL for a virtual interface */
};

/* NCCL's init, devices and getProperties. If init fails, NCCL goes on with a network of its own. */
enum nccl_result devices_init(nccl_logger *logger);
enum nccl_result devices_count(int *count);
enum nccl_result devices_describe(int index, struct nccl_properties *properties);

int devices_find(int index, const struct device **device);
/* The number in one of the interface's files under /sys/class/net, or 0. */
long device_number(const struct device *device, const char *file);
