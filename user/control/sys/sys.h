/* SPDX-License-Identifier: MIT */
/*
 * What the control code asks of Linux. Nothing in this folder knows of the pinned state: the layers
 * above pass in an index, an address or a descriptor, and get back a plain value.
 *
 *   netlink         sends one request and hands over its replies, for iface, netns and routing
 *   iface           describes a network interface, with what ethtool says of it
 *   nic_settings    finds the settings of a NIC that keep it from native XDP, or on one queue
 *   netns           finds and enters network namespaces, such as that of a veth's peer
 *   lock            takes the lock on a folder, and names its holder if that takes too long
 *   control_socket  is the UDP socket on which the controller talks to workers
 *   sockets         opens the sockets of a server that runs on the box itself
 *   socket_helper   does that in a child process, for a controller that may no longer do it
 *   privileges      starts that child, and drops the controller's capabilities
 *   logger          carries sentences to the controller's log, or to a command's notes
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "common/address.h"
#include "common/error.h"
#include "common/util.h"
