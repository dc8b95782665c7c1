// The daemon's side of a trial.
#include "daemon/upgrade/dry_run.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "spliced/base/child.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/units.h"

// Traffic waits meanwhile.
#define VERDICT_TIMEOUT (5 * SECOND)
#define READY_TIMEOUT (30 * SECOND)
#define LONGEST_QUOTE (8 * KIB)
#define LONGEST_OUTPUT (64 * MIB)

// Returns false at the end.
static bool listen_to(struct dry_run *dry_run)
{
    char bytes[4 * KIB];
    ssize_t length = recv(dry_run->output.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (length < 0)
        return errno == EAGAIN || errno == EINTR;
    text_add_bytes(&dry_run->said, bytes, (size_t)length);
    return length > 0 && !dry_run->said.failed && dry_run->said.length < LONGEST_OUTPUT;
}

static bool has_said(const struct dry_run *dry_run, const char *line)
{
    size_t length = strlen(line);
    return dry_run->said.length >= length &&
           strcmp(dry_run->said.data + dry_run->said.length - length, line) == 0;
}

static void explain_exit(const struct dry_run *dry_run, int status, struct text *reason)
{
    AUTO_TEXT struct text errors = {0};
    memory_file_read(dry_run->errors_fd, &errors);
    size_t length = MIN(strlen(text_string(&errors)), LONGEST_QUOTE);
    while (length > 0 && errors.data[length - 1] == '\n')
        length--;
    if (WIFSIGNALED(status))
        text_printf(reason, "%s was killed by signal %d (%s)", dry_run->program, WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) == EXIT_BAD_CONF)
        text_printf(reason, "%s rejects the conf", dry_run->program);
    else
        text_printf(reason, "%s exited with status %d", dry_run->program, WEXITSTATUS(status));
    if (length)
        text_printf(reason, ": %.*s", (int)length, errors.data);
}

static void on_output(struct ev_loop *loop, ev_io *output, int events)
{
    struct dry_run *dry_run = CONTAINER_OF(output, struct dry_run, output);
    bool is_open = listen_to(dry_run);
    if (dry_run->said.failed || events & EV_ERROR) {
        dry_run->on_news(dry_run, "out of memory");
        return;
    }
    if (is_open && !has_said(dry_run, "ready\n"))
        return;
    ev_io_stop(loop, output);
    if (is_open) {
        text_clear(&dry_run->said);
        dry_run->on_news(dry_run, NULL);
    }
}

static void on_exit_of(struct ev_loop *loop, ev_child *exit, UNUSED int events)
{
    struct dry_run *dry_run = CONTAINER_OF(exit, struct dry_run, exit);
    AUTO_TEXT struct text reason = {0};
    ev_child_stop(loop, exit);
    dry_run->pid = 0;
    explain_exit(dry_run, exit->rstatus, &reason);
    dry_run->on_news(dry_run, text_string(&reason));
}

void dry_run_init(struct dry_run *dry_run, struct ev_loop *loop,
                  void (*on_news)(struct dry_run *, const char *))
{
    *dry_run = (struct dry_run){.loop = loop, .state_fd = -1, .errors_fd = -1, .on_news = on_news};
    ev_io_init(&dry_run->output, on_output, -1, EV_READ);
    ev_init(&dry_run->exit, on_exit_of);
}

static int spawn(struct dry_run *dry_run, char **argv, int talk_fd, int extra_fd)
{
    size_t count = 0;
    while (argv[count])
        count++;
    AUTO_FREE char **arguments = (char **)calloc(count + 2, sizeof(char *));
    if (!arguments)
        return -ENOMEM;
    // First, since a `--` may follow.
    arguments[0] = argv[0];
    arguments[1] = "--upgrade-trial";
    memcpy((void *)(arguments + 2), (void *)(argv + 1), (count - 1) * sizeof(char *));
    int fds[] = {talk_fd, talk_fd, dry_run->errors_fd, dry_run->state_fd, extra_fd};
    return child_spawn(&dry_run->pid, dry_run->program, arguments, environ, fds, ARRAY_LENGTH(fds));
}

int dry_run_start(struct dry_run *dry_run, const char *program, char **argv, struct bytes state,
                  int extra_fd, struct failure *failure)
{
    int fds[2];
    dry_run->program = program;
    dry_run->state_fd = memory_file_new("spliced-state", state);
    dry_run->errors_fd = memory_file_new("spliced-trial", (struct bytes){0});
    int result = MIN(MIN(dry_run->state_fd, dry_run->errors_fd), 0);
    if (result == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
        result = -errno;
    if (result < 0)
        return failure_set(failure, result, "cannot set up a trial: %s", error_text(result));
    ev_io_set(&dry_run->output, fds[0], EV_READ);
    result = spawn(dry_run, argv, fds[1], extra_fd);
    close(fds[1]);
    if (result < 0) {
        dry_run->pid = 0;
        return failure_set(failure, result, "cannot run %s: %s", program, error_text(result));
    }
    ev_io_start(dry_run->loop, &dry_run->output);
    ev_child_set(&dry_run->exit, dry_run->pid, 0);
    ev_child_start(dry_run->loop, &dry_run->exit);
    return 0;
}

static void read_declined(struct dry_run *dry_run, struct text *declined)
{
    char *rest = dry_run->said.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        uint64_t id;
        if (strncmp(line, "leave ", strlen("leave ")) == 0 &&
            number_parse(line + strlen("leave "), UINT64_MAX, &id) == 0)
            text_add_bytes(declined, &id, sizeof(id));
    }
}

// `deed` is what saying the line stands for.
static bool wait_for(struct dry_run *dry_run, const char *line, const char *deed,
                     nanoseconds timeout, struct text *reason)
{
    nanoseconds deadline = clock_now() + timeout;
    bool is_open = true;
    for (nanoseconds left; (left = deadline - clock_now()) > 0 && !dry_run->said.failed;) {
        // Its exit follows the end of its output closely.
        poll(&(struct pollfd){.fd = is_open ? dry_run->output.fd : -1, .events = POLLIN}, 1,
             is_open ? (int)(left / MILLISECOND) + 1 : 1);
        is_open = is_open && listen_to(dry_run);
        if (has_said(dry_run, line))
            return true;
        int status;
        if (!is_open && waitpid(dry_run->pid, &status, WNOHANG) > 0) {
            dry_run->pid = 0;
            explain_exit(dry_run, status, reason);
            return false;
        }
    }
    if (dry_run->said.failed)
        text_add(reason, "out of memory");
    else
        text_printf(reason, "%s did not %s within %s", dry_run->program, deed,
                    duration_text(timeout).text);
    return false;
}

bool dry_run_wait_until_ready(struct dry_run *dry_run, struct text *reason)
{
    return wait_for(dry_run, "ready\n", "get ready", READY_TIMEOUT, reason);
}

bool dry_run_judge(struct dry_run *dry_run, struct text *declined, struct text *reason)
{
    shutdown(dry_run->output.fd, SHUT_WR);
    if (!wait_for(dry_run, "accepted\n", "accept the state", VERDICT_TIMEOUT, reason))
        return false;
    read_declined(dry_run, declined);
    if (declined->failed)
        text_add(reason, "out of memory");
    return !declined->failed;
}

void dry_run_end(struct dry_run *dry_run)
{
    // If its exit is pending, it has been reaped and the number is free.
    if (dry_run->pid && !ev_is_pending(&dry_run->exit))
        kill(-dry_run->pid, SIGKILL);
    ev_child_stop(dry_run->loop, &dry_run->exit);
    ev_io_stop(dry_run->loop, &dry_run->output);
    close_fd(&dry_run->output.fd);
    close_fd(&dry_run->state_fd);
    close_fd(&dry_run->errors_fd);
    text_free(&dry_run->said);
    dry_run->pid = 0;
}
