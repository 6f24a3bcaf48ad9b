"""Wire settings, suite, hosts, scheduler, journal and reports into one run."""
