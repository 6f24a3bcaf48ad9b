"""All that is particular to Huawei's cards and software."""
