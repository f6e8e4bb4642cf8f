// SPDX-License-Identifier: MIT
#include "plan/service/types.h"

#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/spelling.h"
#include "common/util.h"
#include "dns_types.h"
#include "memcached_types.h"
#include "pick.h"

#define COMMAND_NAME(id, name)	 name,
#define COMMAND_LISTED(id, name) " " name

static const char *const command_names[] = { MEMCACHED_COMMANDS(COMMAND_NAME) };
static const char *const class_names[MEMCACHED_CLASSES] = { "s", "m", "l", "xl" };

static const char *const dns_names[DNS_FIRST_MOVED + DNS_MOVED_COUNT] = {
	[1] = "A",	[2] = "NS",	     [5] = "CNAME",    [6] = "SOA",
	[10] = "NULL",	[12] = "PTR",	     [13] = "HINFO",   [15] = "MX",
	[16] = "TXT",	[17] = "RP",	     [18] = "AFSDB",   [24] = "SIG",
	[25] = "KEY",	[28] = "AAAA",	     [29] = "LOC",     [33] = "SRV",
	[35] = "NAPTR", [36] = "KX",	     [37] = "CERT",    [39] = "DNAME",
	[42] = "APL",	[43] = "DS",	     [44] = "SSHFP",   [45] = "IPSECKEY",
	[46] = "RRSIG", [47] = "NSEC",	     [48] = "DNSKEY",  [49] = "DHCID",
	[50] = "NSEC3", [51] = "NSEC3PARAM", [52] = "TLSA",    [53] = "SMIMEA",
	[55] = "HIP",	[59] = "CDS",	     [60] = "CDNSKEY", [61] = "OPENPGPKEY",
	[62] = "CSYNC", [63] = "ZONEMD",     [64] = "SVCB",    [65] = "HTTPS",
	[99] = "SPF",	[108] = "EUI48",     [109] = "EUI64",  [249] = "TKEY",
	[250] = "TSIG", [251] = "IXFR",	     [252] = "AXFR",   [255] = "ANY",
	[256] = "URI",	[257] = "CAA",
};

/* A few DNS types have numbers too large for an index, and were moved to unused ones. */
static struct type_text dns_text(unsigned int type)
{
	struct type_text out;

	if (type - DNS_MOVED_TO < DNS_MOVED_COUNT)
		type += DNS_FIRST_MOVED - DNS_MOVED_TO;
	if (dns_names[type])
		snprintf(out.text, sizeof(out.text), "%s", dns_names[type]);
	else
		snprintf(out.text, sizeof(out.text), "TYPE%u", type);
	return out;
}

struct type_text type_text(const struct weir_service *service, const struct weir_plan *plan,
			   unsigned int type)
{
	struct type_text out = { OTHER_TYPE_NAME };

	if (service->protocol == WEIR_PROTOCOL_MEMCACHED) {
		if (type < MEMCACHED_TYPE(MEMCACHED_COMMAND_COUNT, 0))
			snprintf(out.text, sizeof(out.text), "%s:%s",
				 command_names[type / MEMCACHED_CLASSES],
				 class_names[type % MEMCACHED_CLASSES]);
	} else if (service->protocol == WEIR_PROTOCOL_DNS) {
		if (type < WEIR_OTHER_TYPE)
			out = dns_text(type);
	} else if (service->type_at.length == 1 || type < WEIR_FIRST_WIDE_TYPE) {
		snprintf(out.text, sizeof(out.text), "%u", type);
	} else if (type != WEIR_OTHER_TYPE && plan->wide_types[type - WEIR_FIRST_WIDE_TYPE]) {
		snprintf(out.text, sizeof(out.text), "%llu",
			 plan->wide_types[type - WEIR_FIRST_WIDE_TYPE]);
	}
	return out;
}

static const char *nearest(const char *typed, const char *const *names, size_t count)
{
	struct spelling spelling = { .typed = typed };

	for (size_t i = 0; i < count; i++)
		if (names[i])
			spelling_offer(&spelling, names[i]);
	return spelling.nearest;
}

static int parse_memcached(const struct weir_service *service, const char *text, bool *chosen)
{
	struct type_text names[MEMCACHED_TYPE(MEMCACHED_COMMAND_COUNT, 0)];
	struct spelling spelling = { .typed = text };
	bool found = false;

	for (unsigned int type = 0; type < ARRAY_SIZE(names); type++) {
		const char *command = command_names[type / MEMCACHED_CLASSES];

		names[type] = type_text(service, NULL, type);
		if (!strcasecmp(text, command) || !strcasecmp(text, names[type].text))
			found = chosen[type] = true;
		spelling_offer(&spelling, strchr(text, ':') ? names[type].text : command);
	}
	if (!found)
		return fail(
			EINVAL,
			"'%s' is no memcached type; did you mean '%s'? Name a command (%s), and perhaps a size after it (:s :m :l :xl)",
			text, spelling.nearest, &MEMCACHED_COMMANDS(COMMAND_LISTED)[1]);
	return 0;
}

static int parse_dns(const struct weir_service *service, const char *text, bool *chosen)
{
	const size_t prefix = strlen("TYPE");
	uint64_t value;

	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		if (!strcasecmp(text, type_text(service, NULL, type).text)) {
			chosen[type] = true;
			return 0;
		}
	}
	if (strncasecmp(text, "TYPE", prefix) != 0 ||
	    !parse_number(text + prefix, 0, UINT16_MAX, &value))
		return fail(
			EINVAL,
			"'%s' is no DNS type; did you mean '%s'? Give a name, or a number as TYPE28",
			text, nearest(text, dns_names, ARRAY_SIZE(dns_names)));
	if (dns_type_index(value) == WEIR_OTHER_TYPE)
		return fail(EINVAL,
			    "%s is not told apart from other rare types: name them all as 'other'",
			    text);
	chosen[dns_type_index(value)] = true;
	return 0;
}

static int parse_raw(const struct weir_service *service, struct weir_plan *plan, const char *text,
		     bool *chosen)
{
	unsigned int length = service->type_at.length, type;
	uint64_t largest = UINT64_MAX >> (64 - 8 * length), value;

	if (!parse_number(text, 0, largest, &value))
		return fail(EINVAL, "'%s' is no type of this service: they are numbers up to %llu",
			    text, (unsigned long long)largest);
	type = weir_raw_type(plan, value, length);
	if (length > 1 && type == WEIR_OTHER_TYPE) {
		for (type = 0; type < WEIR_MAX_WIDE_TYPES && plan->wide_types[type]; type++)
			;
		if (type == WEIR_MAX_WIDE_TYPES)
			return fail(ENOSPC,
				    "a service can tell apart at most %d types of %d or more",
				    WEIR_MAX_WIDE_TYPES, WEIR_FIRST_WIDE_TYPE);
		plan->wide_types[type] = value;
		type += WEIR_FIRST_WIDE_TYPE;
	}
	chosen[type] = true;
	return 0;
}

int types_parse(const struct weir_service *service, struct weir_plan *plan, const char *text,
		bool *chosen)
{
	if (service->protocol == WEIR_PROTOCOL_MEMCACHED)
		return parse_memcached(service, text, chosen);
	if (service->protocol == WEIR_PROTOCOL_DNS)
		return parse_dns(service, text, chosen);
	return parse_raw(service, plan, text, chosen);
}
