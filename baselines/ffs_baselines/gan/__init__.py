"""Outliers from a GAN (Lee et al., ICLR 2018), as the STUD authors adapted it to detection."""
