// SPDX-License-Identifier: MIT
#include "control/attach/faults.h"

/* What mlx5 needs of a page beside the MTU: headroom, the kernel's bookkeeping and headers. */
#define MLX5_PAGE_OVERHEAD 598

#define BY_RELAY "XDP's copies and redirects go there through TC, which is slower"

const struct fault faults_known[] = {
	{ WEIR_FAULT_HIDDEN, "hidden", "its driver keeps frames' first bytes out of XDP's reach",
	  "Weir uses tc mode there, or the slower generic mode for services" },
	{ WEIR_FAULT_NO_REDIRECT, "no_redirect", "its driver cannot redirect XDP frames",
	  "they leave it through TC, and local queues get requests on any CPU" },
	{ WEIR_FAULT_NO_TRANSMIT, "no_transmit", "its driver takes no redirected XDP frames",
	  BY_RELAY },
	{ WEIR_FAULT_FEW_CHANNELS, "few_channels",
	  "it has fewer channels than there are CPUs, and takes no XDP frames from the others",
	  BY_RELAY },
	{ WEIR_FAULT_REFUSED, "refused", "its driver has refused redirected XDP frames", BY_RELAY },
	{ WEIR_FAULT_LOST_COPIES, "lost_copies",
	  "results that XDP copied to it arrived only by retries", BY_RELAY },
	{ WEIR_FAULT_MISCUT, "miscut", "results that it cut from batches arrived only by retries",
	  "Weir has turned its tx-udp-segmentation off, and the kernel cuts them" },
	{ 0 },
};

struct fault_words faults_words(__u32 faults)
{
	struct fault_words words = { "" };
	char *end = words.text;

	for_each_fault(fault, faults)
		end += snprintf(end, words.text + sizeof(words.text) - end, "%s%s",
				end > words.text ? "," : "", fault->word);
	return words;
}

/* With striding queues, mlx5 puts all of a frame into fragments once the MTU outgrows a page. */
bool faults_will_hide(const struct iface *iface)
{
	return iface->mtu + MLX5_PAGE_OVERHEAD > (__u32)getpagesize() &&
	       iface_has_private_flag(iface, "rx_striding_rq");
}

/* It says that it can redirect, but does so only on a queue that has an AF_XDP socket. */
static bool is_nfp(const struct iface *iface)
{
	return iface_has_driver(iface, "nfp") || iface_has_driver(iface, "nfp_netvf");
}

/* Linux says nothing of this before 6.3, so for those kernels the list is complete and stays so. */
static __u32 faults_of_old_driver(const struct iface *iface)
{
	if (is_nfp(iface) || iface_has_driver(iface, "ixgbevf") || iface_has_driver(iface, "nicvf"))
		return WEIR_FAULT_NO_REDIRECT | WEIR_FAULT_NO_TRANSMIT;
	return iface_has_driver(iface, "mlx4_en") ? WEIR_FAULT_NO_TRANSMIT : 0;
}

/* These two take the CPU's number for the queue to send on. Other drivers share their queues. */
static bool lacks_channels(const struct iface *iface)
{
	return (iface_has_driver(iface, "mlx5_core") || iface_has_driver(iface, "i40e")) &&
	       iface_receive_queues(iface) < sysconf(_SC_NPROCESSORS_ONLN);
}

__u32 faults_in_sending(const struct iface *iface)
{
	const struct xdp_support driver = iface_xdp_support(iface);
	const __u32 channels = lacks_channels(iface) ? WEIR_FAULT_FEW_CHANNELS : 0;

	if (!driver.known)
		return channels | faults_of_old_driver(iface);
	/* A veth or a bond answers for its peer or its members, which may have yet to come up. */
	if (!iface->carrier && iface->kind[0])
		return 0;
	return channels | (driver.redirects && !is_nfp(iface) ? 0 : WEIR_FAULT_NO_REDIRECT) |
	       (driver.takes_redirects ? 0 : WEIR_FAULT_NO_TRANSMIT);
}

int faults_restore_device(const struct iface *iface, __u32 faults)
{
	return faults & WEIR_FAULT_MISCUT ? iface_set_cuts_batches(iface, true) : 0;
}
