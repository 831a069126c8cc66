"""The RoI head and the parts that a method plugs into it.

Shapes are written with these letters:

    K  inlier classes; logits have K + 1 columns, the last for background
    D  width of an RoI feature, the classifier's input
    R  sampled RoIs or proposals
    N  foreground RoIs, the inliers
    O  synthetic outliers
"""
