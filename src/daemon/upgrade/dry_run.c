// The daemon's side of a dry run.
#include "daemon/upgrade/dry_run.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "spliced/base/child.h"
#include "spliced/base/descriptors.h"
#include "spliced/base/units.h"

// Traffic is paused while the child checks the state.
#define STATE_TIMEOUT (5 * SECOND)
#define READY_TIMEOUT (30 * SECOND)
#define MAX_QUOTE (8 * KIB)
#define MAX_OUTPUT (64 * MIB)

// Returns whether more output may come.
static bool read_output(struct dry_run *dry_run)
{
    char bytes[4 * KIB];
    ssize_t length = recv(dry_run->output.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (length < 0)
        return error_is_transient(-errno);
    text_add_bytes(&dry_run->printed, bytes, (size_t)length);
    return length > 0 && !dry_run->printed.failed && dry_run->printed.length < MAX_OUTPUT;
}

static bool has_printed(const struct dry_run *dry_run, const char *line)
{
    size_t length = strlen(line);
    return dry_run->printed.length >= length &&
           strcmp(dry_run->printed.data + dry_run->printed.length - length, line) == 0;
}

static void explain_exit(const struct dry_run *dry_run, int status, struct text *reason)
{
    AUTO_TEXT struct text errors = {0};
    memory_file_read(dry_run->errors_fd, &errors);
    size_t length = MIN(strlen(text_string(&errors)), MAX_QUOTE);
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
    bool is_open = read_output(dry_run);
    if (dry_run->printed.failed || events & EV_ERROR) {
        dry_run->on_result(dry_run, "out of memory");
        return;
    }
    if (is_open && !has_printed(dry_run, "ready\n"))
        return;
    ev_io_stop(loop, output);
    if (is_open) {
        text_clear(&dry_run->printed);
        dry_run->on_result(dry_run, NULL);
    }
}

static void on_child_exit(struct ev_loop *loop, ev_child *exit, UNUSED int events)
{
    struct dry_run *dry_run = CONTAINER_OF(exit, struct dry_run, exit);
    AUTO_TEXT struct text reason = {0};
    ev_child_stop(loop, exit);
    dry_run->pid = 0;
    explain_exit(dry_run, exit->rstatus, &reason);
    dry_run->on_result(dry_run, text_string(&reason));
}

void dry_run_init(struct dry_run *dry_run, struct ev_loop *loop,
                  void (*on_result)(struct dry_run *, const char *))
{
    *dry_run =
        (struct dry_run){.loop = loop, .state_fd = -1, .errors_fd = -1, .on_result = on_result};
    ev_io_init(&dry_run->output, on_output, -1, EV_READ);
    ev_init(&dry_run->exit, on_child_exit);
}

static int spawn(struct dry_run *dry_run, char **argv, int socket_fd, int extra_fd)
{
    size_t count = 0;
    while (argv[count])
        count++;
    AUTO_FREE char **arguments = (char **)calloc(count + 2, sizeof(char *));
    if (!arguments)
        return -ENOMEM;
    // Our option comes first, because the others may include `--`.
    arguments[0] = argv[0];
    arguments[1] = "--upgrade-trial";
    memcpy((void *)(arguments + 2), (void *)(argv + 1), (count - 1) * sizeof(char *));
    int fds[] = {socket_fd, socket_fd, dry_run->errors_fd, dry_run->state_fd, extra_fd};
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
        return failure_set(failure, result, "cannot set up a dry run: %s", error_text(result));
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
    char *rest = dry_run->printed.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        uint64_t id;
        if (strncmp(line, "leave ", strlen("leave ")) == 0 &&
            number_parse(line + strlen("leave "), UINT64_MAX, &id) == 0)
            text_add_bytes(declined, &id, sizeof(id));
    }
}

// Waits until the child prints `line`. `goal` describes that for the message after a timeout.
static int wait_for(struct dry_run *dry_run, const char *line, const char *goal,
                    nanoseconds timeout, struct text *reason)
{
    nanoseconds deadline = clock_now() + timeout;
    bool is_open = true;
    for (nanoseconds left; (left = deadline - clock_now()) > 0 && !dry_run->printed.failed;) {
        // Once the output has ended, poll for the exit, which follows soon.
        poll(&(struct pollfd){.fd = is_open ? dry_run->output.fd : -1, .events = POLLIN}, 1,
             is_open ? (int)(left / MILLISECOND) + 1 : 1);
        is_open = is_open && read_output(dry_run);
        if (has_printed(dry_run, line))
            return 0;
        int status;
        if (!is_open && waitpid(dry_run->pid, &status, WNOHANG) > 0) {
            dry_run->pid = 0;
            explain_exit(dry_run, status, reason);
            return -ECHILD;
        }
    }
    if (dry_run->printed.failed)
        text_add(reason, "out of memory");
    else
        text_printf(reason, "%s did not %s within %s", dry_run->program, goal,
                    duration_text(timeout).text);
    return dry_run->printed.failed ? -ENOMEM : -ETIMEDOUT;
}

int dry_run_wait_until_ready(struct dry_run *dry_run, struct text *reason)
{
    return wait_for(dry_run, "ready\n", "get ready", READY_TIMEOUT, reason);
}

int dry_run_check_state(struct dry_run *dry_run, struct text *declined, struct text *reason)
{
    shutdown(dry_run->output.fd, SHUT_WR);
    int result = wait_for(dry_run, "accepted\n", "accept the state", STATE_TIMEOUT, reason);
    if (result < 0)
        return result;
    read_declined(dry_run, declined);
    if (declined->failed)
        text_add(reason, "out of memory");
    return declined->failed ? -ENOMEM : 0;
}

void dry_run_end(struct dry_run *dry_run)
{
    // If the exit event is pending, the child was reaped, and another process may have its pid.
    if (dry_run->pid && !ev_is_pending(&dry_run->exit))
        kill(-dry_run->pid, SIGKILL);
    ev_child_stop(dry_run->loop, &dry_run->exit);
    ev_io_stop(dry_run->loop, &dry_run->output);
    close_fd(&dry_run->output.fd);
    close_fd(&dry_run->state_fd);
    close_fd(&dry_run->errors_fd);
    text_free(&dry_run->printed);
    dry_run->pid = 0;
}
