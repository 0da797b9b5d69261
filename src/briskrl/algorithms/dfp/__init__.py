"""Direct Future Prediction (Dosovitskiy and Koltun 2017).

There is no value and no bootstrapping. The network is fitted to how the measurements changed at
several offsets after each action, and the agent picks the action whose future best suits its goal.
"""
