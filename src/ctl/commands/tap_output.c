#include "ctl/commands/tap_output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>

// More than the longest block or line: 64 KiB of payload, each byte escaped.
#define BUFFER_CAPACITY MIB

// A pcapng block starts with its type and its length, and ends with the length.
#define BLOCK_LENGTH_AT 4
#define MIN_BLOCK 12

static int open_path(struct tap_output *output)
{
    int flags = O_CLOEXEC | O_NOCTTY;
    output->fd = open(output->path, flags | O_RDWR | O_CREAT | O_EXCL, 0600);
    output->is_new = output->fd >= 0;
    struct stat status;
    if (output->fd < 0 && errno == EEXIST && stat(output->path, &status) == 0) {
        if (S_ISBLK(status.st_mode))
            return -EMEDIUMTYPE;
        output->fd = open(output->path, flags | (S_ISREG(status.st_mode) ? O_RDWR : O_WRONLY));
    }
    if (output->fd < 0 || fstat(output->fd, &status) < 0)
        return -errno;
    output->is_file = S_ISREG(status.st_mode);
    return 0;
}

int tap_output_open(struct tap_output *output, const char *path, struct failure *failure)
{
    *output = (struct tap_output){.fd = -1, .buffer = malloc(BUFFER_CAPACITY)};
    if (!output->buffer)
        return failure_out_of_memory(failure);
    if (strcmp(path, "-") == 0) {
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        output->style = output_style();
        return output->fd >= 0 ? 0 : failure_set(failure, -EBADF, "standard output is closed");
    }
    output->path = path;
    int error = open_path(output);
    if (error < 0)
        return failure_set(failure, error, "cannot write to %s: %s", path, error_text(error));
    if (output->is_file && flock(output->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return failure_set(failure, -EBUSY, "cannot write to %s: a mirror or tap is writing it",
                           path);
    return 0;
}

static bool is_replaceable(const struct tap_output *output)
{
    static const char *const starts[] = {
        [TAP_PCAPNG] = "\n\r\r\n", [TAP_TEXT] = "# spliced text", [TAP_HEX] = "# spliced hex"};
    static const char application[] = "spliced capture format";
    char head[128] = {0};
    ssize_t length = pread(output->fd, head, sizeof(head), 0);
    if (length <= 0 || output->format == TAP_RAW)
        return length == 0;
    return memcmp(head, starts[output->format], strlen(starts[output->format])) == 0 &&
           (output->format != TAP_PCAPNG ||
            memmem(head, sizeof(head), application, strlen(application)));
}

int tap_output_set_format(struct tap_output *output, enum tap_format format,
                          struct failure *failure)
{
    output->format = format;
    if (output->is_file && !is_replaceable(output))
        return failure_set(failure, -EEXIST,
                           "%s exists and is not known as a %s capture of spliced's; remove it, or "
                           "choose another name",
                           output->path, tap_format_words[format]);
    return 0;
}

int tap_output_begin(struct tap_output *output)
{
    output->is_new = false;
    if (output->is_file && (fchmod(output->fd, 0600) < 0 || ftruncate(output->fd, 0) < 0))
        return -errno;
    return 0;
}

static size_t whole_length(const struct tap_output *output)
{
    if (output->format == TAP_RAW)
        return output->buffer_length;
    if (output->format != TAP_PCAPNG) {
        const char *newline = memrchr(output->buffer, '\n', output->buffer_length);
        return newline ? (size_t)(newline + 1 - output->buffer) : 0;
    }
    size_t at = 0;
    for (uint32_t length; output->buffer_length - at >= MIN_BLOCK; at += length) {
        memcpy(&length, output->buffer + at + BLOCK_LENGTH_AT, sizeof(length));
        if (length < MIN_BLOCK || length > output->buffer_length - at)
            break;
    }
    return at;
}

static int write_all(struct tap_output *output, const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        if (*output->should_abort)
            return -ECANCELED;
        ssize_t written = write(output->fd, bytes + done, length - done);
        if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = output->fd, .events = POLLOUT}, 1, -1);
        } else if (written < 0 && errno != EINTR) {
            int error = -errno;
            // A full disk must not leave half a block.
            return output->is_file && ftruncate(output->fd, output->size) < 0 ? -errno : error;
        }
        done += (size_t)MAX(written, 0);
    }
    output->size += (off_t)length;
    return 0;
}

// A line of payload is indented, so it cannot be mistaken for an event.
static enum color color_of(struct tap_output *output, const char *line)
{
    const char *event = strchr(line, ' ');
    if (event == line)
        return output->color;
    if (!event || line[0] == '#')
        return COLOR_NONE;
    if (strncmp(event, " gap ", strlen(" gap ")) == 0)
        return COLOR_BAD;
    if (strncmp(event, " data ", strlen(" data ")) != 0)
        return COLOR_BOLD;
    output->color = strstr(event, " sender=client ") ? COLOR_GOOD : COLOR_WARNING;
    return COLOR_NONE;
}

static int write_colored(struct tap_output *output, size_t length)
{
    AUTO_TEXT struct text out = {0};
    for (char *line = output->buffer, *end; line < output->buffer + length; line = end + 1) {
        end = memchr(line, '\n', (size_t)(output->buffer + length - line));
        *end = '\0';
        output_add_colored(&out, &output->style, color_of(output, line), line);
        text_add(&out, "\n");
    }
    return out.failed ? -ENOMEM : write_all(output, out.data, out.length);
}

static int write_consumers_text(struct tap_output *output)
{
    struct text *out = output->consumer->out;
    int error = out->failed ? -ENOMEM : write_all(output, out->data, out->length);
    text_clear(out);
    return error;
}

static int deliver(struct tap_output *output, size_t length)
{
    const struct tap_consumer *consumer = output->consumer;
    if (consumer) {
        int error = consumer->take(consumer->context, (struct bytes){output->buffer, length});
        return error < 0 ? error : write_consumers_text(output);
    }
    return output->style.has_color ? write_colored(output, length)
                                   : write_all(output, output->buffer, length);
}

int tap_output_idle(struct tap_output *output)
{
    return deliver(output, 0);
}

int tap_output_end(struct tap_output *output)
{
    if (!output->consumer)
        return 0;
    output->consumer->end(output->consumer->context);
    return write_consumers_text(output);
}

int tap_output_pump(struct tap_output *output, int stream_fd)
{
    if (output->buffer_length == BUFFER_CAPACITY)
        return -EPROTO;
    ssize_t length = read(stream_fd, output->buffer + output->buffer_length,
                          BUFFER_CAPACITY - output->buffer_length);
    if (length <= 0)
        return length == 0 ? 0 : error_is_transient(-errno) ? 1 : -errno;
    output->buffer_length += (size_t)length;
    size_t whole = whole_length(output);
    int error = deliver(output, whole);
    output->buffer_length -= whole;
    memmove(output->buffer, output->buffer + whole, output->buffer_length);
    return error < 0 ? error : 1;
}

void tap_output_close(struct tap_output *output)
{
    if (output->is_new)
        unlink(output->path);
    close_fd(&output->fd);
    free(output->buffer);
}
