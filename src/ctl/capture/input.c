// zlib's own gzread would hold back a live pipe's bytes until its buffer is full.
#include "ctl/capture/input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#define GZIP_MAGIC "\x1f\x8b"
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

static ssize_t read_stored(struct input *input, void *into, size_t room, struct failure *failure)
{
    ssize_t count;
    do {
        count = input->is_file ? pread(input->fd, into, room, (off_t)input->position)
                               : read(input->fd, into, room);
    } while (count < 0 && errno == EINTR);
    if (count < 0)
        return failure_set(failure, -EIO, "%s", error_text(errno));
    input->position += (size_t)count;
    return count;
}

static int find_format(struct input *input, struct failure *failure)
{
    size_t wanted = strlen(GZIP_MAGIC);
    size_t length = 0;
    for (ssize_t count = 1; count > 0 && length < wanted; length += (size_t)count)
        if ((count = read_stored(input, input->packed + length, wanted - length, failure)) < 0)
            return (int)count;
    input->stream.next_in = input->packed;
    input->stream.avail_in = (uInt)length;
    if (length == wanted && memcmp(input->packed, GZIP_MAGIC, wanted) == 0) {
        if (inflateInit2(&input->stream, GZIP_WINDOW_BITS) != Z_OK)
            return failure_set(failure, -ENOMEM, "out of memory");
        input->format = INPUT_GZIP;
        return 0;
    }
    input->format = INPUT_PLAIN;
    if (input->is_file) {
        input->position -= length;
        input->stream.avail_in = 0;
    }
    return 0;
}

int input_open(struct input *input, const char *path, struct failure *failure)
{
    *input =
        (struct input){.fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                                    : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)};
    struct stat status;
    if (input->fd < 0 || fstat(input->fd, &status) < 0)
        return failure_set(failure, -EIO, "%s", error_text(errno));
    if (isatty(input->fd))
        return failure_set(failure, -EINVAL, "it is a terminal: name a capture, or pipe one in");
    off_t position = lseek(input->fd, 0, SEEK_CUR);
    input->is_file = S_ISREG(status.st_mode) && position >= 0;
    if (!input->is_file)
        return 0;
    input->size = (uint64_t)status.st_size;
    input->position = (uint64_t)position;
    posix_fadvise(input->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return find_format(input, failure);
}

// Skips zeros after a member, as gzip does.
static void seek_member(struct input *input)
{
    z_stream *stream = &input->stream;
    for (; stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    if (stream->avail_in > 0) {
        inflateReset(stream);
        input->is_between_members = false;
    }
}

static ssize_t unpack(struct input *input, char *into, size_t room, struct failure *failure)
{
    z_stream *stream = &input->stream;
    stream->next_out = (Bytef *)into;
    stream->avail_out = (uInt)room;
    for (;;) {
        if (input->is_between_members)
            seek_member(input);
        int result = input->is_between_members ? Z_OK : inflate(stream, Z_NO_FLUSH);
        input->is_between_members |= result == Z_STREAM_END;
        // Return the bytes before an error first. The next call gets the error again.
        if (stream->avail_out < room)
            return (ssize_t)(room - stream->avail_out);
        if (result == Z_MEM_ERROR)
            return failure_set(failure, -ENOMEM, "out of memory");
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return failure_set(failure, -EINVAL, "its gzip data is damaged: %s",
                               stream->msg ? stream->msg : zError(result));
        if (stream->avail_in > 0)
            continue;
        ssize_t count = read_stored(input, input->packed, sizeof(input->packed), failure);
        if (count == 0 && !input->is_between_members)
            return failure_set(failure, -EINVAL,
                               "its gzip data is cut short: the file is truncated");
        if (count <= 0)
            return count;
        stream->next_in = input->packed;
        stream->avail_in = (uInt)count;
    }
}

ssize_t input_read(struct input *input, char *into, size_t room, struct failure *failure)
{
    int error = input->format == INPUT_UNREAD ? find_format(input, failure) : 0;
    if (error < 0)
        return error;
    if (input->format == INPUT_GZIP)
        return unpack(input, into, room, failure);
    size_t length = MIN(input->stream.avail_in, room);
    if (length == 0)
        return read_stored(input, into, room, failure);
    memcpy(into, input->stream.next_in, length);
    input->stream.next_in += length;
    input->stream.avail_in -= (uInt)length;
    return (ssize_t)length;
}

void input_close(struct input *input)
{
    if (input->format == INPUT_GZIP)
        inflateEnd(&input->stream);
    close_fd(&input->fd);
}
