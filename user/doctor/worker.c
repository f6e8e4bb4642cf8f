// SPDX-License-Identifier: MIT
/* Checks whether this host can be a worker of a job, by asking each of the job's boxes. */
#include <stdio.h>

#include "control/datapath/route.h"
#include "doctor/doctor.h"
#include "doctor/inquiry.h"

#define THE_BOX	    "the box"
#define FIX_ASK_BOX fix_on(THE_BOX, "weir doctor")
#define FIX_KEY	    fix_here("export WEIR_KEY_FILE=FILE")
#define USUAL_MTU   1500

struct worker {
	const struct findings *findings;
	struct options options;
	bool has_key;
	bool buffers_checked;
	uint64_t timeout_ns;
};

/* What was learned of one box. */
struct exam {
	const struct worker *worker;
	const struct weir_endpoint *box;
	struct address_text address;
	struct phrase name;
	struct iface iface; /* that leads there */
	struct inquiry inquiry;
};

#define CHECK(exam, what) ((struct check){ (exam)->worker->findings, what, (exam)->address.text })

static struct phrase refusal_of(const struct inquiry *inquiry)
{
	refusal_explain(&inquiry->request, &inquiry->answer, 0, 0);
	return last_cause();
}

/* Returns whether anything has answered, if only the box's kernel. */
static bool check_reach(const struct exam *exam, const struct check *check)
{
	const struct inquiry *inquiry = &exam->inquiry;

	if (inquiry->answer.answer || inquiry->echoed || inquiry->network_errno == ECONNREFUSED) {
		found_ok(check, "%s is reached through %s", exam->name.text, exam->iface.name);
		return true;
	}
	if (inquiry->network_errno == EPERM)
		found_failure(check,
			      fix_here("nft insert rule FAMILY TABLE CHAIN udp dport %u accept",
				       exam->box->port),
			      "this host's firewall stops packets to %s", exam->name.text);
	else if (inquiry->network_errno)
		found_failure(check, FIX_ASK_BOX,
			      "the network says that %s is unreachable (%s); check the address",
			      exam->name.text, strerror(inquiry->network_errno));
	else
		found_failure(
			check, FIX_ASK_BOX,
			"%s does not answer; check the address, and that firewalls pass UDP port %u",
			exam->name.text, exam->box->port);
	return false;
}

static void check_controller(const struct exam *exam, const struct check *check)
{
	const struct inquiry *inquiry = &exam->inquiry;
	const struct fix serve = exam->box->port == WEIR_PORT ?
					 fix_on(THE_BOX, "weir serve &") :
					 fix_on(THE_BOX, "weir serve --port %u &", exam->box->port);

	if (inquiry->answer.answer == WEIR_ANSWER_BAD_VERSION)
		found_failure(check, fix_on("both hosts", "weir --version"),
			      "%s is of another release: %s", exam->name.text,
			      refusal_of(inquiry).text);
	else if (inquiry->answer.answer)
		found_ok(check, "the controller of %s answers", exam->name.text);
	else if (inquiry->network_errno == ECONNREFUSED)
		found_failure(check, serve, "%s has no controller: nothing listens on that port",
			      exam->name.text);
	else
		found_failure(
			check,
			fix_on(THE_BOX, "nft insert rule FAMILY TABLE CHAIN udp dport %u accept",
			       exam->box->port),
			"the controller of %s does not answer: it is stuck, or behind that host's firewall",
			exam->name.text);
}

static void check_attached(const struct exam *exam, const struct check *check)
{
	const struct inquiry *inquiry = &exam->inquiry;
	enum weir_answer answer = inquiry->answer.answer;

	if (answer == WEIR_ANSWER_NO_PATH)
		found_failure(check, fix_on(THE_BOX, "weir attach IFACE"),
			      "%s cannot send here: %s", exam->name.text, refusal_of(inquiry).text);
	else if (answer == WEIR_ANSWER_UNRESOLVED)
		found_failure(check, fix_on(THE_BOX, "ip neigh replace ADDR lladdr MAC dev IFACE"),
			      "%s cannot send here: %s", exam->name.text, refusal_of(inquiry).text);
	else if (inquiry->echoed)
		found_ok(check, "the XDP program of %s answers", exam->name.text);
	else if (!answer || answer == WEIR_ANSWER_BAD_VERSION)
		not_checked(check, NO_FIX,
			    "the XDP program of %s cannot be tried without its controller",
			    exam->name.text);
	else
		found_failure(
			check, FIX_ASK_BOX,
			"the XDP program of %s does not answer: it is not attached where this host's packets arrive, or its frames are lost",
			exam->name.text);
}

static struct fix fix_missing_job(const char *job)
{
	const char *mark = strchr(job, WEIR_TENANT_MARK);
	char name[WEIR_NAME_LEN];

	snprintf(name, sizeof(name), "%.*s", mark ? (int)(mark - job) : WEIR_NAME_LEN - 1, job);
	return fix_on(THE_BOX, "weir %s add %s --ranks N --key-file FILE", mark ? "tenant" : "job",
		      shell_word(name).text);
}

static void check_key(const struct exam *exam, const struct check *check)
{
	const struct inquiry *inquiry = &exam->inquiry;
	const char *job = exam->worker->options.job, *name = exam->name.text;
	enum weir_answer answer = inquiry->answer.answer;

	if (*job && answer == WEIR_ANSWER_NO_JOB)
		found_failure(check, fix_missing_job(job), "%s refuses job %s: %s", name, job,
			      refusal_of(inquiry).text);
	else if (!exam->worker->has_key)
		not_checked(check, NO_FIX, "there is no job and key to try on %s", name);
	else if (answer == WEIR_ANSWER_BAD_KEY)
		found_failure(check, FIX_KEY, "%s refuses job %s: %s (it is from %s)", name, job,
			      refusal_of(inquiry).text, options_key_variable());
	else if (answer == WEIR_ANSWER_BAD_NAME)
		found_failure(check, fix_here("export WEIR_JOB=TENANT/NAME"),
			      "%s takes the key, but refuses job %s: %s", name, job,
			      refusal_of(inquiry).text);
	else if (answer >= WEIR_ANSWER_ADMITTED)
		found_ok(check, "%s takes the key for job %s, of up to %u ranks", name, job,
			 inquiry->answer.size);
	else
		not_checked(check, NO_FIX, "the controller of %s has not judged the key", name);
}

static void check_packet_size(const struct exam *exam, const struct check *check)
{
	const struct probe *probe = &exam->inquiry.probe;
	const struct fix widen = fix_on("the box, and each hop on the way",
					"ip link set dev IFACE mtu %u", exam->iface.mtu);

	if (probe->limit < WEIR_MIN_PAYLOAD)
		found_failure(check,
			      exam->iface.mtu < USUAL_MTU ?
				      fix_here("ip link set dev %s mtu %u",
					       shell_word(exam->iface.name).text, USUAL_MTU) :
				      widen,
			      "the route to %s has too small an MTU; 1200 is enough",
			      exam->name.text);
	else if (!exam->inquiry.echoed)
		not_checked(check, NO_FIX, "no size can be tried without the XDP program of %s",
			    exam->name.text);
	else if (!probe->payload)
		found_failure(check, widen,
			      "only small packets reach %s and come back; an MTU of 1200 is enough",
			      exam->name.text);
	else if (probe->payload == WEIR_XDP_PAYLOAD && probe->limit > WEIR_XDP_PAYLOAD)
		found_ok(
			check,
			"%u bytes of values a packet reach %s and come back, which is the most in native mode; tc mode takes up to %d",
			probe->payload, exam->name.text, WEIR_MAX_PAYLOAD);
	else if (probe->payload <
		 packet_payload_for(addr_family(&exam->box->addr), exam->iface.mtu))
		found_warning(
			check, widen,
			"only %u bytes of values a packet reach %s and come back, though %s has MTU %u",
			probe->payload, exam->name.text, exam->iface.name, exam->iface.mtu);
	else
		found_ok(check, "%u bytes of values a packet reach %s and come back",
			 probe->payload, exam->name.text);
}

static void check_buffer(const struct worker *worker, const char *which, const char *limit,
			 unsigned int packets, unsigned int window)
{
	const struct check check = { worker->findings, "socket_buffers", limit };

	if (packets >= window)
		found_ok(&check, "a socket's %s buffer holds %u packets", which, packets);
	else
		found_warning(
			&check, fix_here("sysctl -w %s=%d", limit, UDP_SOCKET_BUFFER_BYTES),
			"a socket's %s buffer holds %u packets, and a job at full speed has %u under way",
			which, packets, window);
}

static void check_buffers(struct worker *worker, const struct udp_socket *udp,
			  const struct probe *probe)
{
	unsigned int payload = probe->payload ?: probe->limit;
	unsigned int window = packet_window_for(payload, WEIR_USUAL_WINDOW);

	worker->buffers_checked = true;
	check_buffer(worker, "receive", "net.core.rmem_max",
		     udp_socket_capacity(udp, SO_RCVBUF, payload), window);
	check_buffer(worker, "send", "net.core.wmem_max",
		     udp_socket_capacity(udp, SO_SNDBUF, payload), window);
}

static void check_box(struct worker *worker, const char *kind, const struct weir_endpoint *box)
{
	struct exam exam = { .worker = worker, .box = box, .address = endpoint_text(box) };
	struct udp_socket udp;
	int err = udp_socket_open(&udp, box);

	snprintf(exam.name.text, sizeof(exam.name.text), "%s %s", kind, exam.address.text);
	if (err) {
		found_failure(
			&CHECK(&exam, "reach"),
			fix_here("ip route replace %s via GATEWAY", addr_text(&box->addr).text),
			"there is no route to %s: %s", exam.name.text, strerror(-err));
		return;
	}
	route_find_iface(&box->addr, &exam.iface);
	inquire(&exam.inquiry, &udp, worker->options.job,
		worker->has_key ? &worker->options.key : NULL, worker->timeout_ns);
	if (check_reach(&exam, &CHECK(&exam, "reach"))) {
		check_controller(&exam, &CHECK(&exam, "controller"));
		check_attached(&exam, &CHECK(&exam, "attached"));
		check_key(&exam, &CHECK(&exam, "key"));
		check_packet_size(&exam, &CHECK(&exam, "packet_size"));
	}
	if (!worker->buffers_checked)
		check_buffers(worker, &udp, &exam.inquiry.probe);
	udp_socket_close(&udp);
}

/* Each variable that is wrong gets a finding, and the others are still used. */
static bool check_setting(const struct worker *worker, const char *variable, const char *form,
			  int err)
{
	if (err)
		found_failure(&((struct check){ worker->findings, "settings", variable }),
			      fix_here("export %s=%s", variable, form), "%s", last_error());
	return !err;
}

int examine_worker(const struct findings *findings, const char *addr, const char *job,
		   uint64_t timeout_ns)
{
	struct worker worker = { .findings = findings, .timeout_ns = timeout_ns };
	struct options *options = &worker.options;
	int err = auth_init();

	if (err)
		return err;
	if (!check_setting(&worker, "WEIR_ADDR", "HOST", options_take_boxes(options, addr)))
		options->boxes.count = 0;
	if (!check_setting(&worker, "WEIR_STANDBY", "HOST", options_take_standby(options, NULL)))
		options->standby.count = 0;
	check_setting(&worker, "WEIR_JOB", "JOB", options_take_job(options, job));
	worker.has_key =
		check_setting(&worker, "WEIR_KEY_FILE", "FILE", options_take_key(options, NULL)) &&
		options->job[0];

	for (unsigned int i = 0; i < options->boxes.count; i++)
		check_box(&worker, "box", &options->boxes.at[i]);
	for (unsigned int i = 0; i < options->standby.count; i++)
		check_box(&worker, "standby", &options->standby.at[i]);
	return 0;
}
