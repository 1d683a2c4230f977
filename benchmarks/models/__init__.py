"""Every model beside its graph twin and a linear probe, and the papers' ablations."""
