FROM busybox:1.37
COPY public /www
# httpd as process 1 would ignore SIGTERM.
STOPSIGNAL SIGKILL
ENTRYPOINT ["busybox", "httpd", "-f", "-p", "8080", "-h", "/www"]
