/* Ends a process that is about to look up or reach anything but loopback. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void refuse(const char *call) {
    fprintf(stderr, "[alert] a test tried to leave loopback by %s()\n", call);
    abort();
}

static void check(const char *call, const struct sockaddr *peer) {
    const struct sockaddr_in *four = (const void *)peer;
    const struct sockaddr_in6 *six = (const void *)peer;
    if (peer == NULL) return;
    if (peer->sa_family == AF_INET && ntohl(four->sin_addr.s_addr) >> 24 != 127) refuse(call);
    if (peer->sa_family == AF_INET6 && !IN6_IS_ADDR_LOOPBACK(&six->sin6_addr)) refuse(call);
}

int connect(int socket, __CONST_SOCKADDR_ARG peer, socklen_t len) {
    check("connect", peer.__sockaddr__);
    return ((typeof(&connect))dlsym(RTLD_NEXT, "connect"))(socket, peer, len);
}

ssize_t sendto(int socket, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG peer,
               socklen_t len) {
    check("sendto", peer.__sockaddr__);
    return ((typeof(&sendto))dlsym(RTLD_NEXT, "sendto"))(socket, bytes, size, flags, peer, len);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    if (name != NULL && strcmp(name, "localhost") && strcmp(name, "127.0.0.1") && strcmp(name, "::1"))
        refuse("getaddrinfo");
    return ((typeof(&getaddrinfo))dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, hints, found);
}
