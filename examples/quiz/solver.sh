#!/bin/sh
# Stands for a slow, paid call. With LEDGER set, it notes there each question that it is really asked.
echo "$1" >>"${LEDGER:-/dev/null}"
echo $(($1))
