"""Say where a run happens, and keep its results in an object store."""
