"""Object stores. The rest of thoraxrl reads and writes local files, which are copied from and to the store."""
