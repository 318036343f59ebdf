#!/bin/sh
# Writes ca.crt, tls.crt and tls.key into a new directory. Whoever holds them can run code on the cluster.
set -eu
umask 077
mkdir "${1:?name a new directory}"
cd "$1"
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365"
openssl req -x509 $key -subj /CN=somvoc-ca -addext keyUsage=critical,keyCertSign \
  -keyout ca.key -out ca.crt
openssl req -x509 $key -subj /CN=somvoc -addext basicConstraints=CA:FALSE \
  -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt
rm ca.key
