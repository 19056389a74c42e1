"""The default head. `head.py` takes these steps:

1. It centres each domain, keeps the principal directions, and shrinks those that vary within classes (`space.py`).
2. It merges target images that are far closer than two source images of one class (`bursts.py`).
3. It averages each target image with its neighbours, and less so if they are far away (`neighbour_graph.py`).
4. A ridge classifier scores the classes, each of which is moved towards its best matches in the target (`matches.py`).
5. An image is known if it passes three tests (`gates.py`). It must match its class nearly as well as the target's good
   matches do. It must match at all, since a target may have no good matches. And where the domains are near, it must
   look like the source's own images.

The weights in gates.json and text.json are fitted by scripts. The constants in the code were chosen while
looking at the eleven development sets, as docs/model-card.md tells.
"""
