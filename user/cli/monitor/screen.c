// SPDX-License-Identifier: MIT
/* The terminal as a page to redraw. It is restored on closing, and if a signal ends or stops us. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/monitor/monitor.h"
#include "common/text.h"
#include "common/util.h"

/* The alternate screen, with no cursor and no wrapping. */
#define ENTER	   "\033[?1049h\033[?25l\033[?7l"
#define LEAVE	   "\033[?7h\033[?25h\033[?1049l"
#define GO_HOME	   "\033[H"
#define CLEAR_LINE "\033[2K"

#define USUAL_LINES   24
#define USUAL_COLUMNS 80

static const int leaving_signals[] = { SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM, SIGTSTP,
				       SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU };

static struct termios usual_mode;
static bool has_keys;
static volatile sig_atomic_t entered, stale;
static sigset_t waiting_mask;

static void write_text(const char *text)
{
	(void)!write(STDOUT_FILENO, text, strlen(text));
}

static void enter(void)
{
	struct termios mode = usual_mode;

	mode.c_lflag &= ~(ICANON | ECHO);
	mode.c_cc[VMIN] = 1;
	mode.c_cc[VTIME] = 0;
	entered = true;
	if (has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &mode);
	write_text(ENTER);
}

/*
 * Restores the terminal, unless we are in the background and it is another program's. A signal
 * handler calls this too, so a terminal that takes no output is waited for only so long.
 */
static void leave(int timeout_ms)
{
	pid_t owner = tcgetpgrp(STDOUT_FILENO);

	if (entered && (owner < 0 || owner == getpgrp())) {
		if (has_keys)
			tcsetattr(STDIN_FILENO, TCSANOW, &usual_mode);
		if (poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT, 0 }, 1, timeout_ms) > 0)
			write_text(LEAVE);
	}
	entered = false;
}

static void set_handler(int signal, void (*handler)(int))
{
	sigaction(signal,
		  &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART | SA_NODEFER },
		  NULL);
}

static void leave_and_reraise(int signal)
{
	int saved = errno;

	leave(1000);
	set_handler(signal, SIG_DFL);
	raise(signal);
	/* Only a signal that stops gets here, once the process has been continued. */
	set_handler(signal, leave_and_reraise);
	errno = saved;
	raise(SIGWINCH);
}

static void mark_stale(int signal)
{
	(void)signal;
	stale = true;
}

bool screen_open(void)
{
	struct sigaction before;
	sigset_t redraws;

	if (!isatty(STDOUT_FILENO) || !strcmp(getenv("TERM") ?: "", "dumb"))
		return false;
	has_keys = !tcgetattr(STDIN_FILENO, &usual_mode);
	for (size_t i = 0; i < ARRAY_SIZE(leaving_signals); i++)
		if (!sigaction(leaving_signals[i], NULL, &before) && before.sa_handler != SIG_IGN)
			set_handler(leaving_signals[i], leave_and_reraise);
	/* These are let in only during screen_wait(), so that none comes just before it sleeps. */
	sigemptyset(&redraws);
	sigaddset(&redraws, SIGWINCH);
	sigaddset(&redraws, SIGCONT);
	sigprocmask(SIG_BLOCK, &redraws, &waiting_mask);
	set_handler(SIGWINCH, mark_stale);
	set_handler(SIGCONT, mark_stale);
	setvbuf(stdout, NULL, _IOFBF, 0);
	return true;
}

void screen_close(void)
{
	leave(-1);
}

static struct winsize measure(void)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	size.ws_row = size.ws_row ?: USUAL_LINES;
	size.ws_col = size.ws_col ?: USUAL_COLUMNS;
	return size;
}

size_t screen_lines(void)
{
	return measure().ws_row;
}

/* Returns the next line. */
static const char *draw_line(const char *text, int columns)
{
	for (struct character next; *text && *text != '\n'; text += next.length) {
		next = text_next(text);
		columns -= character_width(next);
		if (columns >= 0)
			fwrite(text, 1, next.length, stdout);
	}
	return text + (*text == '\n');
}

void screen_draw(const char *text)
{
	const struct winsize size = measure();

	if (!entered)
		enter();
	for (int line = 0; line < size.ws_row; line++) {
		fputs(line ? "\n" CLEAR_LINE : GO_HOME CLEAR_LINE, stdout);
		text = draw_line(text, size.ws_col);
	}
	fflush(stdout);
}

enum screen_event screen_wait(uint64_t deadline_ns)
{
	for (;;) {
		struct pollfd keys = { has_keys ? STDIN_FILENO : -1, POLLIN, 0 };
		uint64_t now = now_ns();
		struct timespec span = to_timespec(MAX(deadline_ns, now) - now);
		int ready = ppoll(&keys, 1, &span, &waiting_mask);
		char key = 0;

		if (stale) {
			stale = false;
			return SCREEN_STALE;
		}
		/* Nothing to read means that the terminal has hung up. */
		if (ready > 0 && (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q'))
			return SCREEN_QUIT;
		if (now_ns() >= deadline_ns)
			return SCREEN_TIME_UP;
	}
}
