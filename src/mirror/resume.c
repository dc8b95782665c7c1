#include "mirror/resume.h"

#include <errno.h>
#include <string.h>

#include "spliced/wire/capture/pcapng.h"

#define WINDOW_SIZE (16 * KIB)

// How much of the file's end is checked. It is far more than a block holds, so payload that looks
// like pcapng cannot be mistaken for our own blocks.
#define TRUSTED_TAIL ((int64_t)MIB)

struct window {
    int fd;
    int64_t size, start, end;
    uint8_t bytes[WINDOW_SIZE];
};

// Returns NULL if the file does not have these bytes.
static const uint8_t *read_window(struct window *window, int64_t at, size_t length)
{
    if (at < 0)
        return NULL;
    if (at < window->start || at + (int64_t)length > window->end) {
        ssize_t got = pread(window->fd, window->bytes, WINDOW_SIZE, at);
        window->start = at;
        window->end = at + MAX(got, 0);
    }
    return at + (int64_t)length <= window->end ? window->bytes + (at - window->start) : NULL;
}

// Returns the block length that is stored at `at`, or 0 if it is not a valid one.
static int64_t length_at(struct window *window, int64_t at)
{
    uint32_t length = 0;
    const uint8_t *bytes = read_window(window, at, sizeof(length));
    if (bytes)
        memcpy(&length, bytes, sizeof(length));
    bool is_sane = length >= PCAPNG_BLOCK_SHORTEST && length <= PCAPNG_BLOCK_LONGEST;
    return is_sane && length % 4 == 0 ? length : 0;
}

// Checks the tail backwards, so that a large, complete capture need not be read whole.
static bool ends_in_blocks(struct window *window)
{
    for (int64_t end = window->size; end > MAX(window->size - TRUSTED_TAIL, 0);) {
        int64_t length = length_at(window, end - 4);
        if (length == 0 || length > end || length_at(window, end - length + 4) != length)
            return false;
        end -= length;
    }
    return true;
}

static int64_t end_of_blocks(struct window *window)
{
    if (ends_in_blocks(window))
        return window->size;
    int64_t at = 0;
    while (window->size - at >= PCAPNG_BLOCK_SHORTEST) {
        int64_t length = length_at(window, at + 4);
        if (length > window->size - at)
            break;
        if (length == 0 || length_at(window, at + length - 4) != length)
            return -EILSEQ;
        at += length;
    }
    return at;
}

static int64_t end_of_lines(struct window *window)
{
    for (int64_t end = window->size; end > MAX(window->size - TRUSTED_TAIL, 0);) {
        size_t length = (size_t)MIN(end, (int64_t)WINDOW_SIZE);
        end -= (int64_t)length;
        const uint8_t *bytes = read_window(window, end, length);
        if (!bytes)
            return -EIO;
        const uint8_t *newline = memrchr(bytes, '\n', length);
        if (newline)
            return end + (newline - bytes) + 1;
    }
    return -EILSEQ;
}

int64_t resume_point(int fd, int64_t size, const struct capture_format *format)
{
    AUTO_TEXT struct text header = {0};
    format->add_header(&header);
    if (header.failed)
        return -ENOMEM;
    struct window window = {.fd = fd, .size = size};
    const uint8_t *start = read_window(&window, 0, header.length);
    if (header.length == 0 || !start || memcmp(start, header.data, header.length) != 0)
        return -EILSEQ;
    return format == &capture_pcapng ? end_of_blocks(&window) : end_of_lines(&window);
}
