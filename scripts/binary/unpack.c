/* Unpacking the payload. One process does it, under a lock, into a scratch folder that gets its name when it is whole. */

#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#define LOCK_WAIT_MS 120000
#define LOCK_POLL_MS 20
/* It is written first and never read, so a cleaner that removes files by age takes it no later than any other. */
#define MARKER "intact"

__asm__(".pushsection .rodata\npayload:\n.incbin \"payload.z\"\npayload_end:\n.popsection");
extern const unsigned char payload[], payload_end[];

/* The name and the content follow it. A mode of 0 ends the list. */
struct entry { uint32_t mode, name_bytes, content_bytes; };

static bool take(z_stream *stream, void *into, size_t bytes) {
    stream->next_out = into;
    stream->avail_out = bytes;
    int result = inflate(stream, Z_NO_FLUSH);
    errno = EBADMSG;
    return (result == Z_OK || result == Z_STREAM_END) && stream->avail_out == 0;
}

static bool write_file(z_stream *stream, int folder, const char *name, struct entry entry) {
    static char buffer[1 << 16];
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry.mode & 0700);
    bool ok = file >= 0;
    for (size_t left = entry.content_bytes, bytes; ok && left; left -= bytes) {
        bytes = left < sizeof buffer ? left : sizeof buffer;
        ok = take(stream, buffer, bytes);
        errno = ok ? ENOSPC : errno; /* what a short write means */
        ok = ok && write(file, buffer, bytes) == (ssize_t)bytes;
    }
    return file >= 0 && !close(file) && ok;
}

static bool write_entries(z_stream *stream, int folder) {
    struct entry entry = {.mode = 0600};
    char name[PATH_MAX];
    if (!write_file(stream, folder, MARKER, entry)) return false;
    while (take(stream, &entry, sizeof entry)) {
        if (!entry.mode) return inflate(stream, Z_FINISH) == Z_STREAM_END; /* which checks the checksum */
        if (entry.name_bytes >= sizeof name || !take(stream, name, entry.name_bytes)) return false;
        name[entry.name_bytes] = '\0';
        if (S_ISDIR(entry.mode) ? mkdirat(folder, name, 0700) : !write_file(stream, folder, name, entry)) return false;
    }
    return false;
}

static bool write_tree(const char *path) {
    z_stream stream = {.next_in = payload, .avail_in = payload_end - payload};
    int folder = mkdir(path, 0700) ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return false;
    /* Synced, or a power cut could leave the final name on empty files. */
    bool ok = inflateInit(&stream) == Z_OK && write_entries(&stream, folder) && !syncfs(folder);
    inflateEnd(&stream);
    close(folder);
    return ok;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static bool remove_tree(const char *path) {
    return !nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS) || errno == ENOENT;
}

static bool is_intact(const char *home) {
    char path[PATH_MAX];
    return join(path, home, MARKER) && !access(path, F_OK) && join(path, home, "bin/python") && !access(path, X_OK);
}

static bool unpack(const char *cache, const char *home) {
    char scratch[PATH_MAX];
    if (!join(scratch, cache, "unpacking")) return false;
    /* What is left of a damaged copy goes by way of the scratch name, so that it is never seen half removed. */
    if (!remove_tree(scratch) || (rename(home, scratch) && errno != ENOENT) || !remove_tree(scratch)) return false;
    if (write_tree(scratch) && !rename(scratch, home)) return true;
    int reason = errno;
    remove_tree(scratch);
    errno = reason;
    return false;
}

static bool wait_for(int lock) {
    for (int waited_ms = 0; flock(lock, LOCK_EX | LOCK_NB); waited_ms += LOCK_POLL_MS) {
        if (errno != EWOULDBLOCK || waited_ms >= LOCK_WAIT_MS) return false;
        usleep(LOCK_POLL_MS * 1000);
    }
    return true;
}

bool ensure_unpacked(const char *cache, char home[PATH_MAX]) {
    char lock_path[PATH_MAX];
    if (!join(home, cache, PAYLOAD_HASH) || !join(lock_path, cache, "lock")) return false;
    if (is_intact(home)) return true;
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0) return false;
    bool ok = wait_for(lock) && (is_intact(home) || unpack(cache, home));
    close(lock);
    return ok;
}
