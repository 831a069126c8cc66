"""DINO-DETR, and the Situation Monitor's DBEA on it (Qutub et al., CVPR Workshops 2024).

Shapes are written with these letters: L decoder layers, B images, Q queries, K classes. Boxes
are center, width and height, as fractions of the image.
"""
