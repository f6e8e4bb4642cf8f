// SPDX-License-Identifier: MIT
/* Checks whether this host can be a worker: finds its form, and asks each box that the form has. */
#include "doctor/worker.h"

#include <stdio.h>

#include "common/variable.h"
#include "doctor/measure.h"

#define THE_BOX	    "the box"
#define FIX_ASK_BOX fix_on(THE_BOX, "weir doctor")
#define FIX_KEY	    fix_here("export WEIR_KEY_FILE=FILE")
#define RUN_COMMAND "sudo weir run -- COMMAND"
#define FIX_RUN	    fix_here(RUN_COMMAND)
#define USUAL_MTU   1500
/* It is longer than the 3 s that the kernel takes to report a neighbour as unreachable. */
#define DEFAULT_TIMEOUT_NS (5 * NS_PER_S)
#define LONGEST_TIMEOUT_NS (600 * NS_PER_S)
#define LONGEST_TIME_NS	   (10 * NS_PER_S)

struct worker {
	const struct findings *findings;
	struct options options;
	bool names_job;
	bool lacks_box; /* one was meant, but WEIR_ADDR is missing or wrong */
	bool buffers_checked;
	bool has_tried_box;
	struct worker_exam wanted;
};

/* What was learned of one box. */
struct exam {
	const struct worker *worker;
	const struct weir_endpoint *box;
	struct address_text address;
	struct phrase name;
	struct way_out iface;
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

static struct fix fix_start(const struct exam *exam)
{
	if (exam->box == &exam->worker->options.first_box && variable_text("WEIR_HOST_BOX"))
		return fix_on("the host of MASTER_ADDR", RUN_COMMAND);
	if (exam->box->port == WEIR_PORT)
		return fix_on(THE_BOX, "weir serve &");
	return fix_on(THE_BOX, "weir serve --port %u &", exam->box->port);
}

static void check_controller(const struct exam *exam, const struct check *check)
{
	const struct inquiry *inquiry = &exam->inquiry;

	if (inquiry->answer.answer == WEIR_ANSWER_BAD_VERSION)
		found_failure(check, fix_on("both hosts", "weir --version"),
			      "%s is of another release: %s", exam->name.text,
			      refusal_of(inquiry).text);
	else if (inquiry->answer.answer)
		found_ok(check, "the controller of %s answers", exam->name.text);
	else if (inquiry->network_errno == ECONNREFUSED)
		found_failure(check, fix_start(exam),
			      "%s has no controller: nothing listens on that port",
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
		found_ok(check, "the BPF program of %s answers", exam->name.text);
	else if (!answer || answer == WEIR_ANSWER_BAD_VERSION)
		not_checked(check, NO_FIX,
			    "the BPF program of %s cannot be tried without its controller",
			    exam->name.text);
	else
		found_failure(
			check, FIX_ASK_BOX,
			"the BPF program of %s does not answer: it is not attached where this host's packets arrive, or its frames are lost",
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
	else if (!exam->worker->options.has_key)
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
		not_checked(check, NO_FIX, "no size can be tried without the BPF program of %s",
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
	/* This host's own box is reached through lo, whose MTU no other host's link has. */
	else if (exam->box != &exam->worker->options.host_box &&
		 probe->payload <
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

static void check_rates(const struct exam *exam)
{
	const struct worker *worker = exam->worker;

	if (exam->inquiry.answer.answer == WEIR_ANSWER_WELCOME && exam->inquiry.probe.payload)
		measure_box(&(struct measured_box){
			worker->findings, &worker->options, exam->box, exam->name.text,
			exam->iface.name, &exam->inquiry, worker->wanted.timeout_ns,
			worker->wanted.time_ns, worker->wanted.release });
	else
		not_checked(&CHECK(exam, MEASURE_CHECK), NO_FIX,
			    "no path to %s can be measured until a worker here could join it",
			    exam->name.text);
}

static void check_box(struct worker *worker, const char *kind, const struct weir_endpoint *box)
{
	struct exam exam = { .worker = worker, .box = box, .address = endpoint_text(box) };
	struct udp_socket udp;
	int err = udp_socket_open(&udp, box);

	snprintf(exam.name.text, sizeof(exam.name.text), "%s %s", kind, exam.address.text);
	worker->has_tried_box = true;
	if (err) {
		found_failure(
			&CHECK(&exam, "reach"),
			fix_here("ip route replace %s via GATEWAY", addr_text(&box->addr).text),
			"there is no route to %s: %s", exam.name.text, strerror(-err));
		return;
	}
	exam.iface = way_out_to(&box->addr);
	inquire(&exam.inquiry, &udp, worker->options.job,
		worker->options.has_key ? &worker->options.key : NULL, worker->wanted.timeout_ns);
	if (check_reach(&exam, &CHECK(&exam, "reach"))) {
		check_controller(&exam, &CHECK(&exam, "controller"));
		check_attached(&exam, &CHECK(&exam, "attached"));
		check_key(&exam, &CHECK(&exam, "key"));
		check_packet_size(&exam, &CHECK(&exam, "packet_size"));
	}
	if (!worker->buffers_checked)
		check_buffers(worker, &udp, &exam.inquiry.probe);
	udp_socket_close(&udp);
	if (worker->wanted.measures)
		check_rates(&exam);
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

/* A job and a key are checked if they are given, or if a box is, which needs them. */
static void check_settings(struct worker *worker, const char *addr, const char *job)
{
	struct options *options = &worker->options;
	bool names_box = addr || variable_text("WEIR_ADDR") || variable_text("WEIR_STANDBY");

	if (names_box &&
	    !check_setting(worker, "WEIR_ADDR", "HOST", options_take_boxes(options, addr)))
		options->boxes.count = 0;
	if (!check_setting(worker, "WEIR_STANDBY", "HOST", options_take_standby(options, NULL)))
		options->standby.count = 0;
	worker->names_job = job || variable_text("WEIR_JOB");
	check_setting(
		worker, "WEIR_JOB", "JOB",
		options_take_job(options, names_box || worker->names_job ? job : WEIR_RUN_JOB));
	if (names_box || variable_text(options_key_variable()) || variable_text("WEIR_HOST_BOX"))
		options->has_key = check_setting(worker, "WEIR_KEY_FILE", "FILE",
						 options_take_key(options, NULL)) &&
				   options->job[0];
	worker->lacks_box = names_box && !options->boxes.count;
}

/* Outside a launcher nothing says where the ranks are, so there may be a second one anywhere. */
static int choose_form(struct worker *worker, const char *addr, const char *job)
{
	const struct weir_comm_opts given = { .sz = sizeof(given), .addr = addr, .job = job };
	struct options *options = &worker->options, resolved;
	bool in_launcher = !options_resolve(&resolved, &given);

	options->size = in_launcher ? resolved.size : 2;
	options->host_ranks = in_launcher ? resolved.host_ranks : 0;
	options->shares_memory = !in_launcher || resolved.shares_memory;
	options->join_timeout_ms = howmany(worker->wanted.timeout_ns, NS_PER_MS);
	return form_choose(options);
}

static void check_one_host(const struct worker *worker, const struct check *check)
{
	const struct options *options = &worker->options;

	if (options->size == 1 || options->host_ranks == options->size)
		found_ok(check, "one host: all ranks are here, and sum in shared memory");
	else if (worker->names_job)
		found_warning(
			check, fix_here("export WEIR_ADDR=HOST"),
			"one host: a job is named, but no box is, so ranks on other hosts could not join it");
	else
		found_ok(
			check,
			"one host: ranks here sum in shared memory; for several hosts, start each one's under 'weir run'");
}

static void check_hosts(struct worker *worker, const struct check *check)
{
	const struct options *options = &worker->options;
	const char *form = options->boxes.count ? "hosts and boxes" : "hosts only";

	if (options->host_box.port) {
		found_ok(check, "%s: this host adds a share of each call, under %s", form,
			 variable_text("WEIR_HOST_BOX") ? "'weir run'" : "its own 'weir serve'");
		check_box(worker, "this host's box", &options->host_box);
	} else {
		found_failure(check, FIX_RUN,
			      "%s: the host of MASTER_ADDR has a box, but this one has none", form);
	}
	if (!endpoint_equal(&options->first_box, &options->host_box))
		check_box(worker, "the first box", &options->first_box);
}

/* Names the form that a worker would take here, and checks the hosts' boxes if it has them. */
static void check_form(struct worker *worker, const char *addr, const char *job)
{
	const struct check check = { worker->findings, "form", NULL };
	int err = worker->lacks_box ? 0 : choose_form(worker, addr, job);

	if (err && worker->options.form == FORM_HOSTS)
		found_failure(&check, FIX_RUN, "hosts only: %s", last_error());
	else if (err && worker->options.form == FORM_ONE_HOST)
		found_failure(&check, fix_here("export WEIR_SHM=1"), "one host: %s", last_error());
	else if (err)
		found_failure(&check, fix_here("export MASTER_ADDR=HOST"), "%s", last_error());
	else if (worker->options.form == FORM_ONE_HOST)
		check_one_host(worker, &check);
	else if (worker->options.form == FORM_HOSTS)
		check_hosts(worker, &check);
	else
		found_ok(
			&check,
			"boxes only: the boxes add all of each call; under 'weir run' the hosts would take a share");
}

static int check_times(struct worker_exam *wanted)
{
	wanted->timeout_ns = wanted->timeout_ns ?: DEFAULT_TIMEOUT_NS;
	if (wanted->timeout_ns < NS_PER_MS || wanted->timeout_ns > LONGEST_TIMEOUT_NS)
		return fail(EINVAL, "--timeout takes a time from 1ms to 10min");
	if (wanted->time_ns && !wanted->measures)
		return fail(EINVAL, "--time is for --measure");
	if (wanted->time_ns && (wanted->time_ns < NS_PER_MS || wanted->time_ns > LONGEST_TIME_NS))
		return fail(EINVAL, "--time takes a time from 1ms to 10s");
	return 0;
}

int examine_worker(const struct findings *findings, const struct worker_exam *wanted)
{
	struct worker worker = { .findings = findings, .wanted = *wanted };
	struct options *options = &worker.options;
	int err = check_times(&worker.wanted) ?: auth_init();

	if (err)
		return err;
	check_settings(&worker, wanted->addr, wanted->job);
	check_form(&worker, wanted->addr, wanted->job);
	for (unsigned int i = 0; i < options->boxes.count; i++)
		check_box(&worker, "box", &options->boxes.at[i]);
	for (unsigned int i = 0; i < options->standby.count; i++)
		check_box(&worker, "standby", &options->standby.at[i]);
	if (wanted->measures && !worker.has_tried_box)
		found_failure(
			&((struct check){ findings, MEASURE_CHECK, NULL }),
			fix_here("export WEIR_ADDR=HOST"),
			"there is no box to measure; name one, or start this under 'weir run'");
	return 0;
}
