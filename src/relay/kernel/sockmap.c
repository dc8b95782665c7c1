#include "spliced/relay/kernel/sockmap.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

// bpftool's code is not written for our warnings.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#include "sockmap.skel.h"
#pragma GCC diagnostic pop

#include "spliced/base/log.h"
#include "spliced/base/socket.h"

struct sockmap {
    struct sockmap_bpf *skeleton; // owns the descriptors; NULL if they were inherited
    int receivers_fd, senders_fd, slots_fd, directions_fd;
    struct sockmap_direction *directions;
    unsigned capacity;

    pthread_mutex_t lock;
    _Atomic unsigned in_use;
    unsigned ever_used;
    uint32_t free_numbers[]; // ever_used - in_use of them
};

static size_t directions_size(const struct sockmap *map)
{
    return 2 * (size_t)map->capacity * sizeof(struct sockmap_direction);
}

__attribute__((format(printf, 2, 0))) static int log_libbpf(enum libbpf_print_level level,
                                                            const char *format, va_list arguments)
{
    char line[512];
    if (level == LIBBPF_WARN && vsnprintf(line, sizeof(line), format, arguments) > 0)
        log_debug("%.*s", (int)strcspn(line, "\n"), line);
    return 0;
}

static int explain(int error, struct failure *failure)
{
    if (error == -EPERM || error == -EACCES)
        return failure_set(failure, error,
                           "loading BPF was not permitted; start spliced with CAP_BPF, CAP_PERFMON "
                           "and CAP_NET_ADMIN");
    if (access("/sys/kernel/btf/vmlinux", F_OK) < 0)
        return failure_set(failure, error, "this kernel has no BTF in /sys/kernel/btf/vmlinux");
    return failure_set(failure, error, "the kernel refused the BPF program: %s", error_text(error));
}

static int map_directions(struct sockmap *map)
{
    void *memory =
        mmap(NULL, directions_size(map), PROT_READ | PROT_WRITE, MAP_SHARED, map->directions_fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    map->directions = memory;
    return 0;
}

static int load(struct sockmap *map)
{
    struct sockmap_bpf *skeleton = map->skeleton = sockmap_bpf__open();
    if (!skeleton)
        return -errno;
    struct bpf_map *each;
    bpf_object__for_each_map(each, skeleton->obj)
    {
        if (each != skeleton->maps.activities)
            bpf_map__set_max_entries(each, 2 * map->capacity);
    }
    // Not every version of libbpf derives the type from the section's name.
    bpf_program__set_type(skeleton->progs.verdict, BPF_PROG_TYPE_SK_SKB);
    int result = sockmap_bpf__load(skeleton);
    if (result < 0)
        return result;
    map->receivers_fd = bpf_map__fd(skeleton->maps.receivers);
    map->senders_fd = bpf_map__fd(skeleton->maps.senders);
    map->slots_fd = bpf_map__fd(skeleton->maps.slots);
    map->directions_fd = bpf_map__fd(skeleton->maps.directions);
    result = map_directions(map);
    if (result < 0)
        return result;
    return bpf_prog_attach(bpf_program__fd(skeleton->progs.verdict), map->senders_fd,
                           BPF_SK_SKB_STREAM_VERDICT, 0);
}

static struct sockmap *new_map(unsigned capacity)
{
    struct sockmap *map = calloc(1, sizeof(*map) + capacity * sizeof(uint32_t));
    if (!map)
        return NULL;
    map->receivers_fd = map->senders_fd = map->slots_fd = map->directions_fd = -1;
    map->capacity = capacity;
    pthread_mutex_init(&map->lock, NULL);
    return map;
}

int sockmap_open(unsigned connections, struct sockmap **map, struct failure *failure)
{
    struct sockmap *made = new_map(connections);
    if (!made)
        return failure_out_of_memory(failure);
    libbpf_set_print(log_libbpf);
    int result = load(made);
    if (result < 0) {
        sockmap_close(made);
        return explain(result, failure);
    }
    *map = made;
    return 0;
}

void sockmap_close(struct sockmap *map)
{
    if (!map)
        return;
    if (map->directions)
        munmap(map->directions, directions_size(map));
    int *inherited[] = {&map->receivers_fd, &map->senders_fd, &map->slots_fd, &map->directions_fd};
    for (size_t i = 0; i < ARRAY_LENGTH(inherited) && !map->skeleton; i++)
        close_fd(inherited[i]);
    sockmap_bpf__destroy(map->skeleton);
    pthread_mutex_destroy(&map->lock);
    free(map);
}

void sockmap_save(const struct sockmap *map, struct saved_sockmap *saved)
{
    *saved = (struct saved_sockmap){
        .layout = SOCKMAP_LAYOUT,
        .receivers_fd = map->receivers_fd,
        .senders_fd = map->senders_fd,
        .slots_fd = map->slots_fd,
        .directions_fd = map->directions_fd,
        .capacity = map->capacity,
        .ever_used = map->ever_used,
        .free_slots = {(const char *)map->free_numbers,
                       (map->ever_used - map->in_use) * sizeof(uint32_t)},
    };
}

bool sockmap_can_inherit(const struct saved_sockmap *saved)
{
    return saved->layout == SOCKMAP_LAYOUT;
}

int sockmap_inherit(const struct saved_sockmap *saved, struct sockmap **map)
{
    size_t free_count = saved->free_slots.length / sizeof(uint32_t);
    if (saved->ever_used > saved->capacity || free_count > saved->ever_used)
        return -EINVAL;
    AUTO_FREE struct sockmap *made = new_map(saved->capacity);
    if (!made)
        return -ENOMEM;
    made->receivers_fd = saved->receivers_fd;
    made->senders_fd = saved->senders_fd;
    made->slots_fd = saved->slots_fd;
    made->directions_fd = saved->directions_fd;
    made->ever_used = saved->ever_used;
    made->in_use = saved->ever_used - (unsigned)free_count;
    if (free_count)
        memcpy(made->free_numbers, saved->free_slots.data, free_count * sizeof(uint32_t));
    int result = map_directions(made);
    if (result == 0) {
        *map = made;
        made = NULL;
    }
    return result;
}

int sockmap_find(struct sockmap *map, uint32_t number, struct sockmap_pair *pair)
{
    if (number >= map->ever_used)
        return -ENOENT;
    *pair = (struct sockmap_pair){
        .map = map, .directions = &map->directions[2 * (size_t)number], .number = number};
    return 0;
}

unsigned sockmap_capacity(const struct sockmap *map)
{
    return map->capacity;
}

unsigned sockmap_in_use(const struct sockmap *map)
{
    return map->in_use;
}

int sockmap_reserve(struct sockmap *map, struct sockmap_pair *pair)
{
    *pair = (struct sockmap_pair){.map = map};
    pthread_mutex_lock(&map->lock);
    bool has_room = map->in_use < map->capacity;
    if (has_room) {
        unsigned free_count = map->ever_used - map->in_use++;
        pair->number = free_count ? map->free_numbers[free_count - 1] : map->ever_used++;
    }
    pthread_mutex_unlock(&map->lock);
    if (!has_room)
        return -ENOSPC;
    pair->directions = &map->directions[2 * (size_t)pair->number];
    memset(pair->directions, 0, 2 * sizeof(*pair->directions));
    return 0;
}

static int put_socket(int map_fd, uint32_t slot, int fd)
{
    return bpf_map_update_elem(map_fd, &slot, &(uint64_t){(uint64_t)fd}, BPF_ANY);
}

static int map_sender(struct sockmap_pair *pair, enum side side, int fd)
{
    uint32_t slot = 2 * pair->number + side;
    uint64_t *cookie = &pair->cookies[side];
    if (getsockopt(fd, SOL_SOCKET, SO_COOKIE, cookie, &(socklen_t){sizeof(*cookie)}) < 0)
        return -errno;
    int result = bpf_map_update_elem(pair->map->slots_fd, cookie, &slot, BPF_ANY);
    if (result == 0)
        result = put_socket(pair->map->senders_fd, slot, fd);
    pair->is_mapped[side] = result == 0;
    // Bytes that arrived just before would wait for the next segment. Setting SO_RCVLOWAT runs the
    // program on them. A recv would too, but would leave the socket's read position wrong.
    if (result == 0)
        socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    return result;
}

int sockmap_insert(struct sockmap_pair *pair, const int fds[2])
{
    uint32_t first = 2 * pair->number;
    int result = 0;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER && result == 0; side++)
        result = put_socket(pair->map->receivers_fd, first + side, fds[side]);
    if (result == 0)
        result = map_sender(pair, SIDE_CLIENT, fds[SIDE_CLIENT]);
    if (result == 0) {
        // The insertion cannot be undone now. This step fails if the server has just closed, and
        // user space then reads its last bytes.
        map_sender(pair, SIDE_SERVER, fds[SIDE_SERVER]);
        return 0;
    }
    for (uint32_t slot = first; slot <= first + 1; slot++)
        bpf_map_delete_elem(pair->map->receivers_fd, &slot);
    return result;
}

void sockmap_release(struct sockmap_pair *pair)
{
    struct sockmap *map = pair->map;
    // Closing has taken the sockets out of their maps.
    for (size_t side = 0; side < 2; side++)
        if (pair->cookies[side])
            bpf_map_delete_elem(map->slots_fd, &pair->cookies[side]);
    pthread_mutex_lock(&map->lock);
    map->free_numbers[map->ever_used - map->in_use--] = pair->number;
    pthread_mutex_unlock(&map->lock);
}
