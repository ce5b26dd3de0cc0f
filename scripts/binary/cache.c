/* Which folders may hold code that we run: only those that no other user can change, or swap by renaming a parent. */

#include "launcher.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool fail(int reason) {
    errno = reason;
    return false;
}

bool join(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX || fail(ENAMETOOLONG);
}

/* `path` holds no symlink. In a sticky folder, such as /tmp, others cannot rename or remove what is ours. */
static bool is_safe_from_root_down(const char *path) {
    char folder[PATH_MAX];
    struct stat root, status;
    /* In a user namespace the superuser has another id, but still owns the root. */
    if (stat("/", &root)) return false;
    for (size_t end = 1; end <= strlen(path); end++) {
        if (end > 1 && path[end] != '/' && path[end] != '\0') continue;
        snprintf(folder, end + 1, "%s", path);
        if (lstat(folder, &status)) return false;
        if (!S_ISDIR(status.st_mode)) return fail(ENOTDIR);
        if (status.st_uid != geteuid() && status.st_uid != 0 && status.st_uid != root.st_uid) return fail(EPERM);
        if (status.st_mode & (S_IWGRP | S_IWOTH) && !(status.st_mode & S_ISVTX)) return fail(EPERM);
    }
    return true;
}

static bool resolve_safely(const char *path, char resolved[PATH_MAX]) {
    return realpath(path, resolved) && is_safe_from_root_down(resolved);
}

/* Makes the folder if it is missing, but not inside someone else's, such as the HOME that sudo leaves in place. */
static bool resolve_or_make(const char *path, char resolved[PATH_MAX]) {
    if (resolve_safely(path, resolved)) return true;
    if (errno != ENOENT) return false;
    char parent[PATH_MAX];
    size_t end = snprintf(parent, sizeof parent, "%s", path);
    if (end >= sizeof parent) return fail(ENAMETOOLONG);
    while (end > 0 && parent[end - 1] == '/') end--;
    while (end > 0 && parent[end - 1] != '/') end--;
    parent[end] = '\0';
    return resolve_safely(parent, resolved) && (!mkdir(path, 0700) || errno == EEXIST) && resolve_safely(path, resolved);
}

bool open_cache(const char *parent, const char *child, char cache[PATH_MAX]) {
    char place[PATH_MAX], resolved[PATH_MAX], name[32];
    struct statvfs disk;
    struct stat status;
    if (!join(place, parent, child ? child : "") || !resolve_or_make(place, resolved)) return false;
    if (strchr(resolved, '$')) return fail(EINVAL); /* dlopen would expand $LIB or $ORIGIN in it */
    if (!statvfs(resolved, &disk) && disk.f_flag & ST_NOEXEC) return fail(EACCES);
    snprintf(name, sizeof name, "active-graph-%lu", (unsigned long)geteuid());
    if (!join(cache, resolved, name) || (mkdir(cache, 0700) && errno != EEXIST) || lstat(cache, &status)) return false;
    return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & 077)) || fail(EPERM);
}
