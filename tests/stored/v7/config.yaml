precision: float32
generator: {embedding: 16, hidden: 16, dropout: 0, attention_heads: 2}
discriminator: {embedding: 4, filters: {1: 2, 2: 2}}
pretraining: {learning_rate: 0.03}
schedule: {epoch_images: 240, generator_pretrain_epochs: 2, generator_epochs: 0.1, discriminator_pretrain_epochs: 1, adversarial_epochs: 2}
resources: {cpus: 1, gpus: 0}
decoding: {ban: [green], max_characters: 40}
