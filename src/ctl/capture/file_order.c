#include "ctl/capture/file_order.h"

#include <errno.h>
#include <sys/stat.h>

#include "ctl/capture/input.h"
#include "spliced/wire/capture/blocks.h"

// A file whose first packet ends later than this is read last.
#define START_SIZE MIB

struct capture_file {
    const char *path;
    nanoseconds first_time;
    dev_t device;
    ino_t inode;
};

struct probe {
    struct input input;
    struct block_parser parser;
    char bytes[START_SIZE];
};

// Damage is left for the reader to report.
static nanoseconds first_time(struct probe *probe)
{
    struct failure ignored;
    size_t start = 0;
    size_t end = 0;
    probe->parser = (struct block_parser){0};
    for (;;) {
        struct packet packet;
        ssize_t length = block_parse(
            &probe->parser, (struct bytes){probe->bytes + start, end - start}, &packet, &ignored);
        if (length > 0 && packet.frame.data)
            return packet.time;
        if (length > 0) {
            start += (size_t)length;
            continue;
        }
        if (length == 0 && end < START_SIZE)
            length = input_read(&probe->input, probe->bytes + end, MIN(START_SIZE - end, 64 * KIB),
                                &ignored);
        if (length <= 0)
            return DURATION_OFF;
        end += (size_t)length;
    }
}

static int examine(struct probe *probe, struct capture_file *file, struct failure *failure)
{
    struct stat status = {0};
    // Opening a FIFO could wait for ever.
    if (strcmp(file->path, "-") == 0 ||
        (stat(file->path, &status) == 0 && !S_ISREG(status.st_mode)))
        return failure_set(failure, -ESPIPE, "one of several captures must be a regular file");
    int result = input_open(&probe->input, file->path, failure);
    if (result == 0)
        *file = (struct capture_file){file->path, first_time(probe), status.st_dev, status.st_ino};
    input_close(&probe->input);
    return result;
}

static int compare_files(const void *left, const void *right)
{
    const struct capture_file *one = left;
    const struct capture_file *other = right;
    if (one->first_time != other->first_time)
        return one->first_time < other->first_time ? -1 : 1;
    return strcmp(one->path, other->path);
}

static bool is_listed(const struct capture_file *files, size_t index)
{
    const struct capture_file *file = &files[index];
    while (index-- > 0 && files[index].first_time == file->first_time)
        if (files[index].device == file->device && files[index].inode == file->inode)
            return true;
    return false;
}

ssize_t capture_files_sort(const char **paths, size_t count, struct failure *failure)
{
    AUTO_FREE struct probe *probe = malloc(sizeof(*probe));
    AUTO_FREE struct capture_file *files = calloc(count, sizeof(*files));
    if (!probe || !files)
        return failure_out_of_memory(failure);
    for (size_t i = 0; i < count; i++) {
        files[i].path = paths[i];
        int result = examine(probe, &files[i], failure);
        if (result < 0) {
            paths[0] = paths[i];
            return result;
        }
    }
    qsort(files, count, sizeof(*files), compare_files);
    ssize_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_listed(files, i))
            paths[kept++] = files[i].path;
    return kept;
}
